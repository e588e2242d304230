"""A real `preheat serve`, or a worker, whose Prefect server goes away."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import threading
import uuid
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import tomlkit
from prefect.workers.process import ProcessWorker

from preheat.deployments import abandoned
from preheat.deployments.definitions import Definition
from preheat.deployments.registration import register
from preheat.flows.deploy import deploy
from preheat.server.background import running_server, server_folder, stop_server
from preheat.server.runs import create_run
from preheat.spec.serve_file import ServeFile
from tests.flows.relay import Relay
from tests.lab.harness.command import Command
from tests.lab.harness.system import wait_until
from tests.lab.operations import Runs

RENEWAL_FAILED = "lease renewal failed"
BACK = "is back"


class Outage(Relay):
    def end(self):
        self._sockets = [socket.create_server(("127.0.0.1", urlsplit(self.api_url).port))]
        threading.Thread(target=self._accept, daemon=True).start()


class Service:
    """Deployed. Each later boot waits until the test lets it go."""

    def __init__(self, site):
        self.site, self.name = site, f"svc-{uuid.uuid4().hex[:6]}"
        self._gate = Path(f"/dev/shm/standin-{self.name}-boot")
        # `serve` stores a cluster under its file's name, on a server that other tests share.
        site.cluster = site.cluster.rename(site.cluster.with_stem(self.name))
        self.recipe = site.recipe(version=self.name, hold="boot")
        self._gate.touch()
        deploy(self.recipe, site.cluster, self.name)
        self.hold()

    def hold(self):
        self._gate.unlink(missing_ok=True)
        for passed in self.site.folder.rglob(self._gate.name):
            passed.unlink()

    def kill_a_rank(self):
        self._killed = self.site.serving()
        os.kill(self._killed["ranks"][1]["pid"], signal.SIGKILL)

    def is_healed(self):
        found = self.site.serving()
        return found and found["pid"] != self._killed["pid"] and not self._journal()

    def wait_for_the_heal_to_begin(self):
        wait_until(lambda: self._journal() and not self.site.serving(), "the relaunch")

    def _journal(self):
        state = self.site.folder / "n1/data/services" / self.name / "state.json"
        return json.loads(state.read_text()).get("journal")

    def let_go(self):
        self._gate.touch()


@pytest.fixture
def service(site):
    service = Service(site)
    yield service
    service.hold()


@pytest.fixture
def serve(service, tmp_path):
    started = []

    def start(env, supervise):
        # As on a machine where another user has run Prefect: nothing can be made under this name.
        (tmp_path / "runner_storage").touch()
        env = env | {"TMPDIR": str(tmp_path)}
        listed = {"recipe": str(service.recipe), "cluster": str(service.site.cluster)}
        listed |= {"name": service.name, "supervise": supervise}
        (tmp_path / "serve.toml").write_text(tomlkit.dumps({"name": service.name, "services": [listed]}))
        arguments = ["serve", "--config", tmp_path / "serve.toml"]
        started.append(Command(arguments, env | {"COLUMNS": "500"}, tmp_path / "serve"))
        return started[-1].wait_for("Serving", 300)

    yield start
    for command in started:
        command.kill()
    stop_server()


def hasty(**settings):
    path = [str(Path(__file__).with_name("hasty")), *filter(None, [os.environ.get("PYTHONPATH")])]
    return os.environ | {"PYTHONPATH": os.pathsep.join(path), "PREFECT_CLIENT_MAX_RETRIES": "0", **settings}


def test_serve_starts_its_own_server_again_unless_it_was_stopped(service, serve):
    service.let_go()
    own = {name: value for name, value in os.environ.items() if not name.startswith("PREFECT_")}
    command = serve(own | {"PREHEAT_SERVER_PORT": "0"}, "10s")
    server = running_server()
    runs = Runs(server, service.name)

    pid = json.loads((server_folder() / "process.json").read_text())["pid"]
    os.kill(pid, signal.SIGKILL)
    # As if it had died while it changed a slot's lease.
    (server_folder() / "concurrency_leases").mkdir(exist_ok=True)
    (server_folder() / "concurrency_leases/expirations.lock").write_text(str(os.getpid()))
    service.kill_a_rank()
    command.wait_for("has died").wait_for(BACK)
    assert running_server() == server
    runs.wait_for("supervise", "Healed", despite="Crashed")
    assert service.is_healed()

    assert stop_server()
    command.wait_for("was stopped")
    assert running_server() is None and command.output.count("has died") == 1


def test_a_heal_and_serve_outlast_the_users_server(service, serve, prefect_server):
    with contextlib.ExitStack() as stack:
        outage, runs = Outage(prefect_server.api_url), Runs(prefect_server, service.name)
        stack.callback(outage.cut)
        service.kill_a_rank()
        command = serve(hasty(PREFECT_API_URL=outage.api_url), "24h")
        service.wait_for_the_heal_to_begin()

        outage.cut()
        command.wait_for("Nothing is supervised").wait_for(RENEWAL_FAILED)
        service.let_go()
        command.wait_for("exited with unexpected exception")
        assert service.is_healed()

        outage.end()
        command.wait_for(BACK)
        wait_until(lambda: runs.states("supervise") == runs.states("start") == ["Crashed"], "the runs' end")
        assert runs.ended(runs.start(f"supervise/{service.name}@{service.name}"))["state_name"] == "Healthy"
        assert command.output.count("Nothing is supervised") == 1 and running_server() is None


def test_a_workers_heal_outlasts_a_server_that_has_forgotten_its_lease(service, prefect_server, tmp_path):
    server, runs = prefect_server, Runs(prefect_server, service.name)
    pool = {"type": "process", "base_job_template": ProcessWorker.get_default_base_job_template()}
    server.request("POST", "/work_pools/", {"name": service.name, **pool})
    where = {"service": service.name, "cluster": str(service.site.cluster)}
    supervision = Definition("supervise", service.name, where, when_busy="CANCEL_NEW")
    deployment = register(server, ServeFile(work_pool=service.name), supervision, {})
    service.kill_a_rank()
    run = create_run(server, deployment.id)

    worker = [sys.executable, "-m", "prefect", "worker", "start", "--pool", service.name, "--run-once"]
    log = tmp_path / "worker.log"
    with log.open("w") as output:
        process = subprocess.Popen(
            [*worker, "--install-policy", "never"], env=hasty(), stdout=output, stderr=output, process_group=0
        )
    try:
        service.wait_for_the_heal_to_begin()
        details = server.request("GET", f"/flow_runs/{run}")["state"]["state_details"]
        lease = {"lease_id": details["deployment_concurrency_lease_id"]}
        server.request("POST", "/v2/concurrency_limits/decrement-with-lease", lease)
        wait_until(lambda: RENEWAL_FAILED in log.read_text(), "a renewal to fail")
        service.let_go()
        assert runs.ended(run)["state_name"] == "Healed", log.read_text()
        process.wait(60)
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


@pytest.mark.parametrize(
    ("state", "taken", "becomes"),
    [
        ({"type": "PENDING"}, False, "Crashed"),
        ({"type": "PENDING", "name": "Submitting"}, False, "Submitting"),
        ({"type": "RUNNING"}, False, "Running"),
        ({"type": "RUNNING"}, True, "Crashed"),
        ({"type": "CANCELLING"}, True, "Cancelled"),
        ({"type": "COMPLETED"}, True, "Completed"),
    ],
)
def test_only_a_run_that_nothing_executes_is_ended(prefect_server, monkeypatch, state, taken, becomes):
    monkeypatch.setattr(abandoned, "_PENDING_S", 0)
    flow = prefect_server.request("POST", "/flows/", {"name": "abandoned"})
    run = prefect_server.request("POST", "/flow_runs/", {"flow_id": flow["id"], "state": state})["id"]
    assert abandoned.settle(prefect_server, abandoned.Attempt(run, taken))
    assert prefect_server.request("GET", f"/flow_runs/{run}")["state_name"] == becomes
