"""Real SGLang on CPUs, in containers on two nodes. Boots are slow, so each test goes on from the last."""

import json
import urllib.error

import httpx
import pytest

from preheat.flows.supervise import supervise
from tests import standin
from tests.lab.harness import sglang_image, vllm_image
from tests.lab.harness.fronted import ALIAS, Fronted
from tests.lab.harness.service import Service
from tests.lab.harness.system import wait_until
from tests.lab.harness.vllm_image import ANSWER, QUESTION

PATIENCE = 1200
pytestmark = pytest.mark.timeout(2 * PATIENCE)
MODEL = vllm_image.SMALL_MODEL
KEY = "marker-key-5e9a"
SECRETS = {"PREHEAT_API_KEY": KEY}
QUALITY = {"enabled": True, "time_limit": 20}
SWEEP = {"enabled": True, "concurrency": [2], "input_len": [16], "output_len": [8], "requests": 4}


class Sglang(Service):
    def __init__(self, lab, image):
        super().__init__(lab, "real")
        self.pushed = image
        self.model = f"{MODEL}@{vllm_image.publish(lab.hub, MODEL)}"

    def deploy_with(self, *args, env=None, boot=None, **keys):
        keys |= {
            "args": [*sglang_image.ARGS, *args],
            "env": sglang_image.ENV | {"HF_ENDPOINT": self.lab.hub.url} | (env or {}),
            "boot": {"rehearsal_timeout": PATIENCE, "drain_timeout": PATIENCE} | (boot or {}),
        }
        return self.deploy(self.pushed, secrets=SECRETS, engine="sglang", model=self.model, port=8000, **keys)

    def answer(self, key=KEY):
        reply = standin.ask(f"{self.url}/v1/completions", QUESTION, key=key, timeout=300)
        return reply["choices"][0]["text"]

    def containers(self):
        return [container for node in self.lab.nodes for container in node.containers()]

    def assert_guarded(self):
        assert self.answer() == ANSWER
        with pytest.raises(urllib.error.HTTPError, match="401"):
            self.answer(key=None)
        assert KEY not in json.dumps([container.top() for container in self.containers()])
        assert KEY not in self.run("logs").expect(0).output


@pytest.fixture(scope="module")
def sglang(lab, prefect_server, unavailable):
    if packages := sglang_image.missing_packages():
        unavailable(f"real SGLang needs these Debian packages: {' '.join(packages)}")
    lab.reset()
    yield Sglang(lab, sglang_image.push(lab.registry))
    lab.reset()


@pytest.fixture(scope="module")
def report(sglang):
    """Of the deploy with tensor parallel 2. The lab's Hub has no ShareGPT for the benchmark."""
    return (
        sglang.deploy_with(benchmark=SWEEP | {"tool": "engine"}, quality=QUALITY)
        .finish(PATIENCE)
        .expect(0)
        .json
    )


def test_tensor_parallel_across_two_nodes_answers_only_with_the_key(sglang, report):
    assert (report["outcome"], report["image_digest"]) == ("deployed", sglang.pushed.digest)
    assert sglang.logged("TP0] Load weight end", node=0) and sglang.logged("TP1] Load weight end", node=1)
    assert sglang.logged(KEY), "SGLang logs its key, which preheat must then hide"
    sglang.assert_guarded()


def test_its_answers_are_sound_and_come_with_log_probabilities(report):
    verdict = report["quality"]["verdict"]
    assert verdict["outcome"] == "reference"
    assert "log-probabilities" not in str(verdict["warnings"])


def test_its_own_benchmark_runs_without_its_dataset(report):
    result = report["benchmark"]["result"]
    [point] = result["points"]

    assert (result["settings"]["tool"], result["settings"]["dataset"]) == ("engine", "random-ids")
    assert (point["completed"], point["output_tokens"], point["other_clients"]) == (4, 32, False)
    assert "ShareGPT" in result["warnings"][0]


def test_a_misspelt_flag_is_refused_and_the_same_containers_serve(sglang, report):
    before = [(container.id, container.attrs["State"]["StartedAt"]) for container in sglang.containers()]

    refused = sglang.deploy_with("--max-runing-requests", "8").finish(PATIENCE)

    refused.expect(2, "Did you mean --max-running-requests?")
    assert (refused.json["error"]["stage"], refused.json["release"]) == ("rehearsal", report["release"])
    assert [(each.id, each.attrs["State"]["StartedAt"]) for each in sglang.containers()] == before
    assert sglang.answer() == ANSWER


def test_a_request_is_drained_and_a_failing_scheduler_is_rolled_back_with_its_own_error(sglang, report):
    headers = {"Authorization": f"Bearer {KEY}"}
    question = QUESTION | {"max_tokens": 200, "ignore_eos": True, "stream": True}
    with (
        httpx.Client(base_url=sglang.url, headers=headers, trust_env=False, timeout=PATIENCE) as client,
        client.stream("POST", "/v1/completions", json=question) as reply,
    ):
        # Held this early, it is a request that the scheduler's own counts still lack.
        client.post("/pause_generation", json={"mode": "in_place"}).raise_for_status()
        run = sglang.deploy_with("--model-loader-extra-config", '{"threads": 2}', boot={"rehearse": False})
        run.wait_for("draining 1 request", PATIENCE)
        client.post("/continue_generation", json={}).raise_for_status()
        *_, last, done = filter(None, reply.iter_lines())
    assert '"finish_reason":"length"' in last and done == "data: [DONE]"

    failed = run.finish(2 * PATIENCE).expect(1).json

    assert (failed["outcome"], failed["release"]) == ("rolled_back", report["release"])
    assert "Unexpected extra config keys" in failed["error"]["message"]
    assert "memory" not in failed["error"]["message"] + failed["error"]["hint"]
    assert "attempt 2" not in run.output
    sglang.assert_guarded()


def test_a_dead_worker_is_named_though_every_rank_exits_with_code_0(sglang, report, monkeypatch):
    monkeypatch.setenv("PREHEAT_API_KEY", KEY)
    sglang.lab.nodes[1].run("pkill", "-KILL", "--full", "^sglang::scheduler", root=True)
    wait_until(lambda: not sglang.lab.nodes[1].containers(), "the worker to exit", PATIENCE)

    state = supervise(sglang.name, str(sglang.cluster), heal=False, return_state=True)

    assert state.name == "Down"
    assert "rank 1 on n2 exited with code 0" in state.message
    assert "the cause, on n2: a worker was killed with SIGKILL" in state.message


def test_prefill_and_decode_pass_the_kv_cache_between_nodes_behind_the_router(sglang):
    """Mooncake moves it over TCP. The decode rank's default backup of it needs CUDA."""
    run = sglang.deploy_with(
        nodes=None,
        tensor_parallel_size=1,
        prefill=[{}],
        decode=[{"args": ["--disaggregation-decode-retraction-backup", "cpu_tensor"]}],
        env={"MC_FORCE_TCP": "1"},
        boot={"rehearse": False},
        benchmark=SWEEP,
        quality=QUALITY,
    )

    [point] = run.finish(PATIENCE).expect(0).json["benchmark"]["result"]["points"]

    assert (point["completed"], point["output_tokens"], point["other_clients"]) == (4, 32, False)
    sglang.assert_guarded()
    assert sglang.logged("Prefill batch", node=0) and sglang.logged("Decode batch", node=1)
    assert not sglang.logged("Prefill batch", node=1)
    sglang.run("stop", secrets=SECRETS).expect(0)
    assert sglang.ranks() == [[], []]


def test_behind_the_gateway_it_is_reached_only_through_it(sglang):
    sglang.lab.reset(keep_images=True)
    service = Sglang(sglang.lab, sglang.pushed)
    fronted = Fronted(service)

    service.deploy_with(aliases=[ALIAS], boot={"rehearse": False}).finish(PATIENCE).expect(0)

    fronted.assert_only_way_in(MODEL)
