"""Real vLLM on CPUs, in containers on two nodes."""

import json

import pytest

from tests import standin
from tests.lab.harness import vllm_image
from tests.lab.harness.fronted import ALIAS, Fronted
from tests.lab.harness.service import Service

pytestmark = pytest.mark.timeout(1500)
SWEEP = {"enabled": True, "concurrency": [1], "input_len": [16], "output_len": [8], "requests": 2}
QUALITY = {"enabled": True, "rounds": 1, "time_limit": "20m"}
STALE_MOD = "cd /usr/lib/python3/dist-packages/vllm && sed -i s/old/new/ moved_away.py"
MISTAKES = [
    ({"more_args": ["--max-num-sqes", "8"]}, "Did you mean --max-num-seqs?"),
    (
        {"entrypoint": ["vllm", "serve"], "mods": {"commands": [{"command": STALE_MOD}]}},
        "moved_away.py: No such",
    ),
    (
        {"config": {"model_type": "new_arch", "architectures": ["NewArchForCausalLM"]}},
        "model type `new_arch`",
    ),
]


@pytest.fixture(scope="module")
def vllm(lab, prefect_server, unavailable):
    if packages := vllm_image.missing_packages():
        unavailable(f"real vLLM needs these Debian packages: {' '.join(packages)}")
    lab.reset()
    yield vllm_image.push(lab.registry)
    lab.reset()


def deploy(service, image, more_args=(), config=None, flags=(), **keys):
    """With a `config`, the model is one that has that config.json."""
    model, hub = vllm_image.SMALL_MODEL, service.lab.hub
    commit = vllm_image.publish(hub, model)
    if config:
        commit = hub.publish(model, {"config.json": json.dumps(config), "model.safetensors": "never read"})
    keys |= {
        "args": [*vllm_image.ARGS, *more_args],
        "env": vllm_image.ENV,
        "boot": {"rehearsal_timeout": 900} | keys.get("boot", {}),
    }
    return service.deploy(image, *flags, model=f"{model}@{commit}", **keys).finish(1200)


def next_days(service):
    reply = standin.ask(f"{service.url}/v1/completions", vllm_image.QUESTION)
    return reply["choices"][0]["text"]


def containers(lab):
    found = (each for node in lab.nodes[:2] for each in node.containers(stopped=True))
    return [(each.id, each.attrs["State"]["StartedAt"]) for each in found]


def test_tensor_parallel_across_two_nodes_generates_the_right_text_and_outlasts_bad_deploys(lab, vllm):
    service = Service(lab, "real")

    report = deploy(service, vllm, benchmark=SWEEP).expect(0).json

    assert (report["outcome"], report["image_digest"]) == ("deployed", vllm.digest)
    assert next_days(service) == vllm_image.ANSWER
    serving = containers(lab)
    for mistake, said in MISTAKES:
        refused = deploy(service, vllm, **mistake).expect(2, said).json
        assert (refused["error"]["stage"], refused["release"]) == ("rehearsal", report["release"])
        assert containers(lab) == serving
    assert next_days(service) == vllm_image.ANSWER
    assert service.logged("Worker_TP0", node=0) and service.logged("Worker_TP1", node=1)
    assert all(any(node.home.glob(".local/share/preheat/jit/**/*.so")) for node in lab.nodes[:2])
    service.run("stop").expect(0)
    service.assert_gone()


def test_healthy_but_failing_its_first_request_is_rolled_back(lab, vllm):
    """This build does just that with pipeline parallelism, and then exits with code 0."""
    service = Service(lab)
    service.deploy(service.image()).expect(0)
    before = lab.serving()

    run = deploy(service, vllm, tensor_parallel_size=1, pipeline_parallel_size=2)

    assert (run.expect(1).json["outcome"], run.json["error"]["stage"]) == ("rolled_back", "warmup")
    assert "attempt 2" not in run.output
    assert "rehearsal" in run.json["stages"] and "settled nothing" not in run.output
    service.assert_restored(before)


def test_behind_the_gateway_it_is_reached_only_through_it_and_the_same_image_passes_twice(lab, vllm):
    lab.reset(keep_images=True)
    service = Service(lab, "real")
    fronted = Fronted(service)

    keys = {
        "aliases": [ALIAS],
        "boot": {"rehearse": False},
        "rollout": {"overlap": "never"},
        "quality": QUALITY,
    }

    first = deploy(service, vllm, **keys).expect(0).json
    fronted.assert_only_way_in(vllm_image.SMALL_MODEL)
    verdict = deploy(service, vllm, flags=["--force"], **keys).expect(0).json["quality"]["verdict"]

    assert (verdict["outcome"], verdict["compared_with"]) == ("passed", first["release"])
    assert {each["by"] for each in verdict["drifts"]} == {"log-probabilities"}
