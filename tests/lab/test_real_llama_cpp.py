"""The real llama.cpp in a container, which starts as its makers' image does."""

import shutil
from pathlib import Path

from tests import standin
from tests.lab.harness import standin_image
from tests.lab.harness.layers import Symlink, Tree, cached_layer
from tests.lab.harness.system import PATH
from tests.llama.models import chat_repo, require_llama_cpp

# With larger batches, conda-forge's build loads the rest of MKL, which the image leaves out.
ARGS = ["--threads", "1", "--ctx-size", "512", "--ubatch-size", "16"]


def push_image(registry):
    server = Path(shutil.which("llama-server"))

    def files():
        tree = Tree({"/app/llama-server": Symlink(str(server))})
        tree.borrow(server)
        tree.borrow_libraries(server)
        return tree

    layer = cached_layer("llama-cpp", (str(server), server.stat().st_mtime), files, compression=0)
    config = {"Env": [f"PATH={PATH}"], "Entrypoint": ["/app/llama-server"]}
    return registry.push("llama.cpp:server", [standin_image.base_layer(), layer], config)


def test_split_files_on_the_node_are_served_and_a_misspelt_flag_stops_nothing(new_service):
    require_llama_cpp()
    lab, node = new_service.lab, new_service.lab.nodes[0]
    split = sorted(path for name, path in chat_repo().items() if name.startswith("Q4_0/"))
    for path in split:
        shutil.copy(path, lab.shared)
    image = push_image(lab.registry)
    keys = {"engine": "llama.cpp", "model": f"/mnt/{split[0].name}", "nodes": 1}

    new_service.deploy(image, args=ARGS, **keys).expect(0)
    [serving] = node.containers()
    new_service.deploy(image, args=[*ARGS, "--jinga"], **keys).expect(2, "invalid argument: --jinga")

    assert [container.id for container in node.containers()] == [serving.id]
    request = {"prompt": "The capital of France is", "max_tokens": 4, "temperature": 0}
    assert standin.ask(f"http://{node.host}:8080/v1/completions", request)["choices"][0]["text"].strip()
