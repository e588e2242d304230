import contextlib
import json
import os
import socket
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import httpx
import pytest

from preheat.errors import Refused
from preheat.server.background import password_file, running_server, server_folder, start_server, stop_server
from preheat.server.choice import ensure_server
from preheat.server.overviews import find_overview, write_overview
from preheat.server.settings import RUNS_KEPT_DAYS
from tests.lab.harness.system import wait_until

A_FLOW_FROM_PYTHON = """
from prefect import flow
from preheat.server.attach import attached_server
with attached_server():
    flow(lambda: None, name="from-python")()
"""


@pytest.fixture(autouse=True)
def unconfigured(prefect_server, tmp_path):
    kept = {name: value for name, value in os.environ.items() if not name.startswith("PREFECT_")}
    own = {"PREHEAT_HOME": str(tmp_path / "home"), "HOME": str(tmp_path), "PREHEAT_SERVER_PORT": "0"}
    with mock.patch.dict(os.environ, kept | own, clear=True):
        yield
        stop_server()


def assert_only_old_runs_are_deleted(server):
    flow = server.request("POST", "/flows/", {"name": "retention"})["id"]
    ended = {"flow_id": flow, "state": {"type": "COMPLETED"}}
    recent, old = (server.request("POST", "/flow_runs/", ended)["id"] for _ in range(2))
    server.request("POST", "/artifacts/", {"key": "summary", "data": "old", "flow_run_id": old})
    write_overview(server, "rack", "what serves")
    with contextlib.closing(sqlite3.connect(server_folder() / "prefect.db", timeout=60)) as db, db:
        for run, days in ((recent, RUNS_KEPT_DAYS - 1), (old, RUNS_KEPT_DAYS + 1)):
            db.execute(
                "update flow_run set end_time = datetime('now', ?) where id = ?", (f"-{days} days", run)
            )
    wait_until(lambda: len(server.request("POST", "/artifacts/filter", {})) == 1, "the vacuum")
    assert [bool(server.request("GET", f"/flow_runs/{run}")) for run in (recent, old)] == [True, False]
    assert find_overview(server, "rack")["data"] == "what serves"


def test_the_first_caller_starts_a_private_server_which_the_others_share():
    os.environ["PREFECT_SERVER_SERVICES_DB_VACUUM_LOOP_SECONDS"] = "1"
    said = []
    with ThreadPoolExecutor() as pool:
        servers = list(pool.map(start_server, [said.append] * 3))
    server = running_server()
    assert [each.started for each in servers].count(True) == 1
    assert {each.api_url for each in servers} == {server.api_url}
    assert server.ui_url.startswith("http://127.0.0.1:") and "Starting a Prefect server" in said[0]

    pid = json.loads((server_folder() / "process.json").read_text())["pid"]
    assert httpx.get(f"{server.api_url}/admin/version", trust_env=False).status_code == 401
    assert password_file().stat().st_mode & 0o077 == 0
    assert server.auth_string not in Path(f"/proc/{pid}/cmdline").read_text() + "".join(said) + repr(server)
    assert server.request("GET", "/admin/settings")["server"]["analytics_enabled"] is False

    subprocess.run([sys.executable, "-c", A_FLOW_FROM_PYTHON], check=True)
    [run] = server.request("POST", "/flow_runs/filter", {})
    assert run["state_name"] == "Completed"
    assert_only_old_runs_are_deleted(server)

    assert (stop_server(), stop_server(), running_server()) == (True, False, None)


def test_stopping_spares_a_process_that_has_the_id_of_a_dead_server():
    with subprocess.Popen(["sleep", "60"]) as bystander:
        server_folder().mkdir(parents=True)
        (server_folder() / "alive.lock").touch()
        (server_folder() / "process.json").write_text(json.dumps({"pid": bystander.pid, "port": 1}))
        assert stop_server() is False
        assert bystander.poll() is None
        bystander.kill()


def test_the_server_in_the_users_profile_is_used(prefect_server, tmp_path):
    (tmp_path / ".prefect").mkdir()
    (tmp_path / ".prefect/profiles.toml").write_text(
        f'active = "mine"\n[profiles.mine]\nPREFECT_API_URL = "{prefect_server.api_url}/"\n'
        f'PREFECT_API_AUTH_STRING = "{prefect_server.auth_string}"\n'
    )
    assert ensure_server(print).api_url == prefect_server.api_url
    assert running_server() is None


def test_a_wrong_password_is_named(prefect_server):
    os.environ.update(PREFECT_API_URL=prefect_server.api_url, PREFECT_API_AUTH_STRING="not:this")
    with pytest.raises(Refused, match="refused the password"):
        ensure_server(print)


def test_an_address_that_lacks_its_path_is_named(prefect_server):
    os.environ["PREFECT_API_URL"] = prefect_server.ui_url
    with pytest.raises(Refused) as refusal:
        ensure_server(print)
    assert "ends in /api" in refusal.value.hint


def test_a_chosen_server_that_is_down_is_not_replaced():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        os.environ["PREFECT_API_URL"] = f"http://127.0.0.1:{closed.getsockname()[1]}/api"
        with pytest.raises(Refused, match="does not answer"):
            ensure_server(print)
    assert running_server() is None


def test_a_chosen_port_that_is_taken_is_named():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        os.environ["PREHEAT_SERVER_PORT"] = str(taken.getsockname()[1])
        with pytest.raises(Refused, match="already in use"):
            ensure_server(print)


def test_a_server_that_dies_as_it_starts_shows_its_log():
    os.environ["PREFECT_SERVER_DATABASE_TIMEOUT"] = "soon"
    with pytest.raises(Refused, match="did not start") as refusal:
        ensure_server(print)
    assert "soon" in refusal.value.log
