"""prefect.yaml on a real work pool: a server on PostgreSQL, and two workers."""

import contextlib
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from preheat.server.api import Server, ServerUnreachable
from preheat.server.settings import client_settings
from tests import standin
from tests.conftest import ROOT
from tests.lab.harness.system import wait_until
from tests.lab.operations import QUICK, Runs, Serve
from tests.standin import free_port

PREFECT = [sys.executable, "-m", "prefect", "--no-prompt"]
HOLD = "Held at the gate"


@contextlib.contextmanager
def running(*argv, **options):
    with subprocess.Popen(argv, stdin=subprocess.DEVNULL, **options) as process:
        try:
            yield process
        finally:
            process.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(30)
            process.kill()


@pytest.fixture
def database(lab, unavailable):
    programs = max(Path("/usr/lib/postgresql").glob("*/bin"), default=None)
    if not programs:
        unavailable("it needs PostgreSQL")
    port = str(free_port())
    with tempfile.TemporaryDirectory() as folder:
        shutil.chown(folder, "postgres")
        as_postgres = {"user": "postgres", "cwd": folder}
        subprocess.run(
            [programs / "initdb", "-D", folder, "-A", "trust", "-N", "-E", "UTF8"], check=True, **as_postgres
        )
        listen = ["-h", "127.0.0.1", "-p", port]
        with running(programs / "postgres", "-D", folder, "-k", folder, "-F", *listen, **as_postgres):
            wait_until(lambda: subprocess.call([programs / "pg_isready", "-q", *listen]) == 0, "PostgreSQL")
            yield f"postgresql+asyncpg://postgres@127.0.0.1:{port}/postgres"


@pytest.fixture
def pool(lab, database, tmp_path):
    """The server, and the environment of its clients."""
    lab.reset()
    port = str(free_port())
    server = Server(f"http://127.0.0.1:{port}/api", f"http://127.0.0.1:{port}", auth_string="lab:password")
    env = lab.env() | client_settings(server) | {"PREFECT_HOME": str(tmp_path), "PREHEAT_HOME": str(tmp_path)}
    env["PREFECT_WORKER_QUERY_SECONDS"] = "1"
    own = {
        "PREFECT_SERVER_DATABASE_CONNECTION_URL": database,
        "PREFECT_SERVER_API_AUTH_STRING": "lab:password",
    }

    def answers():
        with contextlib.suppress(ServerUnreachable):
            return server.request("GET", "/health")

    with running(*PREFECT, "server", "start", "--port", port, "--no-ui", env=env | own, cwd=tmp_path):
        wait_until(answers, "the server", 300)
        yield server, env


def test_two_workers_deploy_to_different_nodes_at_once(lab, pool, tmp_path):
    server, env = pool
    here = {"env": env, "cwd": tmp_path}
    subprocess.run([*PREFECT, "work-pool", "create", "--type", "process", "preheat"], check=True, **here)
    file = ROOT / "deployments/prefect.yaml"
    subprocess.run([*PREFECT, "deploy", "--all", "--prefect-file", file], check=True, **here)

    cluster, runs = str(lab.cluster(name="pool")), Runs(server, "pool")
    # Neither can pass its gate until the test has seen both there.
    gate = {
        **QUICK,
        "warmup": {"rounds": 0, "prompt": HOLD},
        "env": {"STANDIN_HOLD_PROMPT": HOLD, "STANDIN_NO_CHAT_TEMPLATE": "1"},
    }
    first = runs.start(
        "deploy/preheat", recipe=str(lab.recipe(service="a", nodes=1, **gate)), cluster=cluster, nodes=["n1"]
    )
    second = runs.start(
        "deploy/preheat", recipe=str(lab.recipe(service="b", nodes=1, **gate)), cluster=cluster, nodes=["n2"]
    )
    worker = [*PREFECT, "worker", "start", "--pool", "preheat", "--limit", "1", "--install-policy", "never"]
    with running(*worker, "--name", "one", **here), running(*worker, "--name", "two", **here):
        wait_until(lambda: lab.serving(0) and lab.serving(1), "both engines", 300)
        assert [server.request("GET", f"/flow_runs/{run}")["state_name"] for run in (first, second)] == [
            "Running"
        ] * 2
        for node in lab.nodes[:2]:
            standin.ask(f"http://{node.host}:8000/standin/settings", {"hold_prompt": ""})
        ended = [runs.ended(run) for run in (first, second)]
        assert [run["state_name"] for run in ended] == ["Deployed"] * 2
        assert {run["labels"]["prefect.worker.name"] for run in ended} == {"one", "two"}

        serve = Serve(lab, tmp_path / "serve.toml", env)
        serve.using(
            {"work_pool": "preheat", "services": [{"recipe": "demo", "name": "a", "cluster": cluster}]}
        )
        assert runs.wait_for("supervise", "Healthy")["work_pool_name"] == "preheat"
        serve.stop()
