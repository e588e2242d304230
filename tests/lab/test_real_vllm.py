"""Real vLLM on CPUs, in containers on two nodes."""

import pytest

from tests import standin
from tests.lab.harness import vllm_image
from tests.lab.harness.service import Service

pytestmark = pytest.mark.timeout(1500)
SWEEP = {"enabled": True, "concurrency": [1], "input_len": [16], "output_len": [8], "requests": 2}


@pytest.fixture(scope="module")
def vllm(lab, prefect_server, unavailable):
    if packages := vllm_image.missing_packages():
        unavailable(f"real vLLM needs these Debian packages: {' '.join(packages)}")
    lab.reset()
    yield vllm_image.push(lab.registry)
    lab.reset()


def deploy(service, image, **keys):
    model = vllm_image.SMALL_MODEL
    commit = vllm_image.publish(service.lab.hub, model)
    run = service.deploy(image, model=f"{model}@{commit}", args=vllm_image.ARGS, env=vllm_image.ENV, **keys)
    return run.finish(1200)


def test_tensor_parallel_across_two_nodes_generates_the_right_text(lab, vllm):
    service = Service(lab, "real")

    report = deploy(service, vllm, benchmark=SWEEP).expect(0).json

    assert (report["outcome"], report["image_digest"]) == ("deployed", vllm.digest)
    question = {"prompt": "Monday, Tuesday, Wednesday, Thursday,", "max_tokens": 3, "temperature": 0}
    reply = standin.ask(f"{service.url}/v1/completions", question | {"model": vllm_image.SMALL_MODEL})
    assert reply["choices"][0]["text"] == " Friday, Saturday"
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
    service.assert_restored(before)
