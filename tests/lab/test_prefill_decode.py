"""The real sglang-router, in a container, in front of stand-in SGLang workers."""

import json
import sys
import urllib.error
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from tests import standin
from tests.lab.harness.layers import Tree, cached_layer
from tests.lab.harness.registry import ARCHITECTURE
from tests.lab.harness.system import PATH, PYTHON

KEY = "marker-key-7c1f"
QUESTION = {"model": "lab/tiny", "messages": [{"role": "user", "content": "What is the capital of France?"}]}


def with_requirements(name, found):
    package = metadata.distribution(name)
    if found.setdefault(package.name, package) is package:
        for requirement in map(Requirement, package.requires or ()):
            if not requirement.marker or requirement.marker.evaluate({"extra": ""}):
                with_requirements(requirement.name, found)
    return found


def router_tree(packages):
    files = [file for package in packages.values() for file in package.files if file.parts[0] != ".."]
    tree = Tree({f"/usr/lib/python3/dist-packages/{file}": Path(file.locate()) for file in files})
    tree.borrow_libraries(*(file.locate() for file in files if file.suffix == ".so"))
    return tree


@pytest.fixture
def image(fresh_lab):
    pytest.importorskip("sglang_router", reason="sglang-router is not installed")
    if Path(PYTHON).resolve().name != f"python3.{sys.version_info.minor}":
        pytest.skip("the router's packages are built for another Python than the lab image's")
    packages = with_requirements("sglang-router", {})
    versions = sorted((name, package.version) for name, package in packages.items())
    router = cached_layer("sglang-router", versions, lambda: router_tree(packages))
    layers = [*fresh_lab.image().layers, router]
    config = {"Env": [f"PATH={PATH}"], "Entrypoint": ["sglang", "serve"]}
    return fresh_lab.registry.push("sglang-with-router:1", layers, config, ARCHITECTURE)


def split_recipe(lab, image, **env):
    return lab.recipe(
        image,
        nodes=None,
        engine="sglang",
        env=env,
        prefill=[{"tensor_parallel_size": 2, "env": {"ONLY_HERE": "prefill"}}],
        decode=[{"args": ["--max-running-requests", "7"]}],
        router={"args": ["--policy", "round_robin"]},
        boot={"attempts": 1},
        warmup={"expect": "Paris", "prompt_lengths": [16], "concurrency": [2]},
        benchmark={"concurrency": [2], "output_len": [4], "requests": 4, "max_regression": 1},
    )


def worker_on(node, port):
    """A worker listens on the fabric, which only the nodes reach."""
    return json.loads(node.run("busybox", "wget", "-qO-", f"http://{node.fabric_ip}:{port}/standin"))


def answer(endpoint, key=KEY):
    reply = standin.ask(f"{endpoint}/v1/chat/completions", QUESTION, key=key)
    return reply["choices"][0]["message"]["content"]


def test_groups_and_router_deploy_roll_back_and_stop_as_one_service(fresh_lab, image):
    lab, cluster = fresh_lab, fresh_lab.cluster(nodes=3)

    def preheat(*arguments):
        return lab.preheat(*arguments, "--cluster", cluster, env={"PREHEAT_API_KEY": KEY})

    endpoint = preheat("deploy", split_recipe(lab, image), "--json").expect(0).json["endpoint"]
    assert "Paris" in answer(endpoint)
    with pytest.raises(urllib.error.HTTPError, match="401"):
        answer(endpoint, key=None)

    prefill = worker_on(lab.nodes[0], 30000)
    decode = worker_on(lab.nodes[2], 30100)
    assert (len(prefill["ranks"]), prefill["env"]["ONLY_HERE"]) == (2, "prefill")
    assert "--max-running-requests" in decode["argv"]
    assert "ONLY_HERE" not in decode["env"]
    assert decode["totals"]["completed"] > 4, "warmup and benchmark go through the router to the workers"
    assert KEY not in str([container.attrs["Args"] for node in lab.nodes for container in node.containers()])

    preheat("status").expect(0, "prefill-1", "decode-0", "router")
    assert KEY not in preheat("logs", "svc").expect(0, "prefill-1", "decode-0").stdout

    # This rank answers 200 until it dies, and the router's /health never stops doing so.
    dying = split_recipe(
        lab, image, STANDIN_FAULT="exit", STANDIN_FAULT_ROLE="prefill", STANDIN_FAULT_RANK="1"
    )
    failed = preheat("deploy", dying, "--json").expect(1).json
    assert (failed["outcome"], failed["error"]["node"]) == ("rolled_back", "n2")
    assert "Paris" in answer(endpoint)

    preheat("stop", "svc").expect(0)
    assert [node.containers() for node in lab.nodes[:3]] == [[], [], []]
