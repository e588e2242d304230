"""Other tests trust the stand-ins, so what they promise is checked here."""

import contextlib
import os
import signal
import subprocess
import time
import urllib.error
from pathlib import Path

import httpx
import pytest
from huggingface_hub import snapshot_download
from huggingface_hub.errors import GatedRepoError

from tests import standin
from tests.clients import Clients
from tests.lab.harness.system import wait_until
from tests.standin.cues import Cues
from tests.standin.hub import Hub, model_files

QUESTION = {"messages": [{"role": "user", "content": "What is the capital of France?"}]}


@contextlib.contextmanager
def two_ranks():
    port, master_port = standin.free_port(), standin.free_port()
    shared = [*standin.entrypoint(), "m", "-tp", "2", "--nnodes", "2", "--master-port", str(master_port)]
    head = subprocess.Popen([*shared, "--host", "127.0.0.1", "--port", str(port)], stdout=subprocess.PIPE)
    worker = subprocess.Popen([*shared, "--node-rank", "1", "--headless"])
    with head, worker:
        try:
            assert any(b"Starting vLLM server" in line for line in head.stdout)
            yield f"http://127.0.0.1:{port}", head, worker
        finally:
            head.kill()
            worker.kill()


def test_health_hides_a_dead_worker_until_a_request_comes():
    with two_ranks() as (url, head, worker):
        assert (
            "Paris" in standin.ask(f"{url}/v1/chat/completions", QUESTION)["choices"][0]["message"]["content"]
        )
        worker.kill()
        worker.wait()
        assert httpx.get(f"{url}/health").status_code == 200
        assert httpx.post(f"{url}/v1/chat/completions", json=QUESTION).status_code == 500
        assert head.wait() == 0


def test_a_stream_is_never_ahead_of_its_timing_and_ends_with_usage():
    body = {"prompt": [5, 6], "max_tokens": 11, "ignore_eos": True, "stream": True}
    with standin.running(env={"STANDIN_TTFT_MS": "50", "STANDIN_TPOT_MS": "10"}) as url:
        began = time.monotonic()
        reply = httpx.post(f"{url}/v1/completions", json=body | {"stream_options": {"include_usage": True}})
        assert time.monotonic() - began >= 0.15
    assert reply.text.count('"text"') == 11
    assert '"prompt_tokens": 2, "completion_tokens": 11' in reply.text


def test_a_rank_that_is_stopped_cuts_its_streams_and_the_clients_notice(tmp_path):
    cues = Cues(tmp_path / "cues")
    cues.hold("1", "stream")
    cues.hold("1", "stop")
    with standin.running(model="svc", env={"STANDIN_CUES": str(cues.folder)}) as url:
        [rank] = cues.ranks()
        with pytest.raises(AssertionError, match="failed or were cut"), Clients(url) as clients:
            long = clients.long_stream()
            assert clients.versions() == {"1"} and cues.was_asked("1") and not long.ended
            os.kill(rank.pid, signal.SIGTERM)
            wait_until(lambda: long.ended and cues.waiting("1", "stop"))
        assert (long.whole, long.tokens, long.pid) == (False, 1, rank.pid)
        cues.release()
        wait_until(lambda: not cues.ranks())


def test_sglang_reads_its_key_from_a_config_file(tmp_path):
    (config := tmp_path / "key.yaml").write_text('api-key: "a: b"\n')
    with standin.running("--config", str(config), engine="sglang") as url:
        assert standin.ask(f"{url}/v1/models", key="a: b")["data"][0]["max_model_len"] == 4096
        with pytest.raises(urllib.error.HTTPError, match="401"):
            standin.ask(f"{url}/v1/models")


def test_a_fault_can_be_limited_to_the_first_boot(tmp_path):
    env = {"STANDIN_FAULT": "exit", "STANDIN_FAULT_BOOTS": "1", "STANDIN_EXIT_CODE": "7"}
    env["VLLM_CACHE_ROOT"] = str(tmp_path)
    assert subprocess.run([*standin.entrypoint(), "m"], env=os.environ | env).returncode == 7
    with standin.running(env=env) as url:
        assert standin.describe(url)["boot"] == 2


def test_the_real_client_downloads_a_gated_repo_from_the_hub(tmp_path):
    with Hub() as hub:
        commit = hub.publish("lab/gated", model_files(5_000_001) | {"sub/a b.txt": "text"}, token="let-me-in")
        with pytest.raises(GatedRepoError):
            snapshot_download("lab/gated", endpoint=hub.url, cache_dir=tmp_path, token=False)
        folder = Path(snapshot_download("lab/gated", endpoint=hub.url, cache_dir=tmp_path, token="let-me-in"))
        assert folder.name == commit
        for name, file in hub.files("lab/gated").items():
            assert (folder / name).read_bytes() == file.data()
