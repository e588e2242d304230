"""The real llama.cpp in a container, which starts as its makers' image does."""

import shutil
from pathlib import Path

from tests import standin
from tests.lab.harness import standin_image
from tests.lab.harness.layers import Symlink, Tree, cached_layer
from tests.lab.harness.system import PATH
from tests.llama.models import chat_repo, instruct_repo, require_llama_cpp

# With larger batches, conda-forge's build loads the rest of MKL, which the image leaves out.
ARGS = ["--threads", "1", "--ctx-size", "512", "--ubatch-size", "16"]


def push_image(registry, **env):
    server = Path(shutil.which("llama-server"))

    def files():
        tree = Tree({"/app/llama-server": Symlink(str(server))})
        tree.borrow(server)
        tree.borrow_libraries(server)
        return tree

    layer = cached_layer("llama-cpp", (str(server), server.stat().st_mtime), files, compression=0)
    config = {
        "Env": [f"{name}={value}" for name, value in {"PATH": PATH, **env}.items()],
        "Entrypoint": ["/app/llama-server"],
    }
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


def test_an_image_with_a_wrong_rope_scale_is_rolled_back_and_rejected_until_its_drift_is_accepted(
    new_service,
):
    require_llama_cpp()
    lab, service = new_service.lab, new_service
    shutil.copy(instruct_repo()["model-Q8_0.gguf"], lab.shared)
    quality = {"enabled": True, "rounds": 1, "time_limit": "1h", "longest_prompt": 256}
    keys = {
        "engine": "llama.cpp",
        "model": "/mnt/model-Q8_0.gguf",
        "nodes": 1,
        "args": ARGS,
        "quality": quality,
    }
    good = push_image(lab.registry)
    service.deploy(good, **keys).expect(0)

    bad = push_image(lab.registry, LLAMA_ARG_ROPE_SCALE=2)
    failed = service.deploy(bad, **keys).expect(1, "the drift on plain text").json

    assert (failed["outcome"], failed["image_digest"]) == ("rolled_back", good.digest)
    service.deploy(bad, **keys).expect(2, f"{bad.digest}", "was rejected", "--accept-drift")
    assert service.deploy(bad, "--accept-drift", **keys).expect(0).json["image_digest"] == bad.digest
