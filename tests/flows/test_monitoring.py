"""`status`, `top` and a real Prometheus watch a service at work, a failed deploy and a crash."""

import contextlib
import json
import os
import pty
import select
import signal
import subprocess
import termios

import httpx
import pytest

import preheat
from preheat.cli.main import run
from preheat.deployments.monitoring.exporter import Exporter
from preheat.flows.drain import drain
from preheat.spec.metrics import Metrics
from tests import standin
from tests.flows.site import failure_of
from tests.lab.harness.system import wait_until
from tests.monitoring.prometheus import panels, prometheus, require_prometheus

AT_WORK = {"ttft_ms": 30, "tpot_ms": 4, "kv_cache_used": 0.5}


def on_a_terminal(argv, awaited):
    """What it drew, once it has been told to quit."""
    near, far = pty.openpty()
    before, drawn = termios.tcgetattr(far), bytearray()
    env = os.environ | {"TERM": "xterm", "COLUMNS": "80", "LINES": "24"}

    def has_drawn(text):
        while select.select([near], [], [], 0)[0]:
            drawn.extend(os.read(near, 65536))
        return text in drawn

    with subprocess.Popen(argv, stdin=far, stdout=far, stderr=far, env=env) as top:
        try:
            wait_until(lambda: has_drawn(awaited) or top.poll() is not None, "the first screen")
            os.write(near, b"q")
            wait_until(lambda: has_drawn(b"") and top.poll() is not None, "top to end")
        finally:
            top.kill()
    assert (top.returncode, termios.tcgetattr(far)) == (0, before), drawn
    os.close(near), os.close(far)
    return drawn.decode()


def test_status_and_top_show_the_load_and_check_tells_of_a_crash(new_site, capfd):
    site = new_site(nodes=1, share_nodes=True, gpus_per_node=2, gateway={"open": True})
    preheat.deploy(site.recipe("v1", keys={"replicas": 2}, **AT_WORK), site.cluster)

    def said(*words, code=0):
        capfd.readouterr()
        assert run([*words, "--cluster", str(site.cluster)]) == code
        return capfd.readouterr().out

    for replica in site.status().replicas:
        standin.ask(f"{replica.engine_endpoint}/standin/settings", {"queued": 3})
        standin.ask(f"{replica.engine_endpoint}/v1/completions", {"prompt": "Hello"})
    assert site.status().load is None
    assert " ".join(said("status").splitlines()[1].split()) == "svc serving 2/2 0 6 0 30ms* 4ms* 50% - n1"
    with site.clients() as clients:
        clients.served(2)
        load = wait_until(
            lambda: (
                (found := json.loads(said("status", "--json"))["services"][0]["load"])["ttft_s"] and found
            ),
            "a reply to begin between the samples",
        )
    assert (load["ttft_s"], load["gpu_busy"]) == (pytest.approx(0.03), None)
    assert load["output_tokens_per_s"] > 0

    assert said("status", "--check") == ""
    assert "gateway running" in on_a_terminal(site.command("top"), b"q quits").replace("\x1b[32m", "")
    assert [line.split()[0] for line in said("top").splitlines()[2:] if line[:1] != "*" and line] == [
        *("SERVICE", "svc", "#1", "#2", "NODE", "n1")
    ]
    updates = [
        json.loads(line) for line in said("top", "--json", "--count", "2", "--interval", "0.5").splitlines()
    ]
    assert [each["services"][0]["load"]["queued"] for each in updates] == [6, 6]
    assert said("top", "--interval", "0", code=2) == ""

    os.kill(site.cues.ranks("v1")[1].pid, signal.SIGKILL)
    wait_until(lambda: site.status().state == "degraded", "the crash to show")
    [line] = said("status", "--check", code=1).splitlines()
    assert line.startswith("svc is degraded, with 1 of 2 replicas serving: replica 2: rank 0 on n1")
    assert json.loads(said("status", "--check", "--json", code=1))["troubles"] == [line]
    with site.unreachable("n1"):
        assert said("status", "--check", code=1).startswith("n1 does not answer: ")
        assert "unreachable" in said("top", code=1)


def test_check_is_not_deceived_by_a_health_route_and_needs_no_key(site, monkeypatch, capfd):
    monkeypatch.setenv("PREHEAT_API_KEY", "engine-key")
    preheat.deploy(site.recipe(nodes=1), site.cluster)
    standin.ask(f"http://127.0.0.1:{site.port}/standin/settings", {"fail_every": 1})
    monkeypatch.setattr("preheat.state.serving._PAUSE_BEFORE_ASKING_AGAIN_S", 0)
    check = ["status", "--check", "--cluster", str(site.cluster)]
    assert (site.status().state, run(check)) == ("serving", 1)
    assert "svc is unhealthy: a request failed twice" in capfd.readouterr().out
    monkeypatch.delenv("PREHEAT_API_KEY")
    assert run(check) == 0


def test_a_drained_node_that_is_off_is_shown_and_is_no_error(site, capfd):
    drain("n2", site.cluster)
    with site.unreachable("n2"):
        capfd.readouterr()
        assert run(["status", "--cluster", str(site.cluster)]) == 0
        said = capfd.readouterr()
    assert "free nodes: n1\nn2 is drained and does not answer; `preheat node resume n2" in said.out
    assert "error" not in said.err


def test_prometheus_scrapes_the_load_and_alerts_on_a_deploy_that_was_rolled_back(site, tmp_path):
    require_prometheus()
    settings = Metrics(port=standin.free_port(), clusters=(str(site.cluster),))
    with contextlib.closing(Exporter(settings, [], tmp_path / "serve.toml", pytest.fail)) as exporter:
        exporter.start()
        alerts = httpx.get(exporter.url.replace("metrics", "alerts.yml"), trust_env=False, timeout=60).text
        with prometheus(tmp_path / "prometheus", f"127.0.0.1:{settings.port}", alerts) as query:
            preheat.deploy(site.recipe(nodes=1, **AT_WORK), site.cluster)
            dashboard = panels("here")

            def shows(title, check):
                """A scrape that times out on a busy machine leaves a gap, until the next."""
                panel = dashboard[title][0]
                wait_until(lambda: site.takes(None) and [check(n) for _, n in query(panel)] == [True], title)

            shows("Output tokens a second", lambda rate: rate > 0)
            shows("Time to first token", lambda seconds: seconds == pytest.approx(0.03))
            shows("Time per output token", lambda seconds: seconds == pytest.approx(0.004))
            shows("KV cache in use", lambda share: share == 0.5)
            shows("Services", lambda state: state == 3)
            assert query('preheat_gpu_busy_ratio or ALERTS{alertstate="firing"}') == []

            broken = site.recipe(nodes=1, boot={"attempts": 1}, fault="exit")
            assert failure_of(preheat.deploy, broken, site.cluster).outcome == "rolled_back"
            [(alert, _)] = wait_until(lambda: query('ALERTS{alertstate="firing"}'), "the alert")
            assert (alert["alertname"], alert["service"]) == ("PreheatDeployFailed", "svc")
            deploys = wait_until(lambda: query("preheat_deploys_total"), "the counts")
            counted = {labels["outcome"]: count for labels, count in deploys}
            assert counted == {"deployed": 1, "rolled_back": 1, "failed": 0}
            for expression in (each for listed in dashboard.values() for each in listed):
                query(expression)
