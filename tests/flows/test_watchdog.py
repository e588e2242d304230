"""The watchdog of `serve`, with real nodes and a real server. The tests execute the runs that it starts."""

import contextlib
import dataclasses
import socket
import uuid
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest

import preheat
from preheat.agent import processes
from preheat.deployments.definitions import definitions
from preheat.deployments.registration import register
from preheat.deployments.services import listed_services
from preheat.deployments.watchdog import checks, cluster, duty
from preheat.server.overviews import find_overview
from preheat.server.runs import due_runs, is_paused
from preheat.spec.serve_file import ServeFile
from preheat.state.survey import known_to_be_silent, survey
from preheat.upkeep.digest_watch import Sight, WatchMemory
from tests import standin
from tests.flows.site import local_cluster
from tests.lab.harness import wait_until


class Watched:
    """One service, which is checked several times a second."""

    def __init__(self, site, server, monkeypatch, recipe, **entry):
        self.site, self.server, self.said, self.checks = site, server, [], 0
        entry = {"recipe": str(recipe), "cluster": str(site.cluster), **entry}
        self.config = ServeFile.model_validate({"name": "watchdog", "services": [entry]})
        [listed] = listed_services(self.config, site.folder / "serve.toml")
        # The file, so that no block is stored and the test can edit it.
        hasty = listed.entry.model_copy(update={"supervise": 0.3})
        self.listed = dataclasses.replace(listed, cluster_ref=str(site.cluster), entry=hasty)
        self.id = self.register(self.config)
        self.watchdog = cluster.Watchdog(server, [self.listed], "UTC", lambda: True, self.said.append)
        check = cluster.check_health

        def counted(*arguments, **options):
            try:
                return check(*arguments, **options)
            finally:
                self.checks += 1

        monkeypatch.setattr(cluster, "check_health", counted)
        for pause in ("_WHILE_PAUSED_S", "_FOLLOW_S", "_FOLLOW_A_LOCKED_RUN_S"):
            monkeypatch.setattr(duty, pause, 0.2)
        monkeypatch.setattr("preheat.state.serving._PAUSE_BEFORE_ASKING_AGAIN_S", 0)

    def register(self, config):
        found = (each for each in definitions(config, [self.listed]) if each.service)
        supervise = next(each for each in found if each.flow_name == "supervise")
        return register(self.server, config, supervise, {}).id

    def runs(self):
        return [run for run in due_runs(self.server, self.id) if not run["auto_scheduled"]]

    def execute(self):
        """The next run that it starts. Gives the state in which that ends."""
        [run] = wait_until(self.runs, "a run")
        state = preheat.supervise(**run["parameters"], return_state=True)
        ended = {"state": {"type": state.type.value}, "force": True}
        self.server.request("POST", f"/flow_runs/{run['id']}/set_state", ended)
        return state

    def rests(self):
        """Whether three more checks start nothing."""
        enough = self.checks + 3
        wait_until(lambda: self.checks >= enough or self.runs(), "three checks")
        return not self.runs() and not self.said

    def faults(self):
        wanted = {"variables": {"name": {"like_": f"preheat-fault-{self.listed.cluster.name}"}}}
        return [
            each["value"]["fault"]["kind"]
            for each in self.server.request("POST", "/variables/filter", wanted)
        ]


@pytest.fixture
def watch(prefect_server, monkeypatch):
    with contextlib.ExitStack() as stack:

        def start(site, recipe, **entry):
            watched = Watched(site, prefect_server, monkeypatch, recipe, **entry)
            stack.callback(prefect_server.request, "DELETE", f"/deployments/{watched.id}")
            stack.callback(watched.watchdog.close)
            watched.watchdog.start()
            return watched

        yield start


@pytest.fixture
def name():
    return f"c{uuid.uuid4().hex[:8]}"


@pytest.fixture
def site(site, name):
    site.edit_cluster = lambda count=None, **changes: local_cluster(site.folder, 2, changes, name=name)
    site.edit_cluster()
    return site


def test_a_run_is_started_only_when_there_is_something_to_do(site, watch, prefect_server, name):
    watched = watch(site, site.recipe())
    assert watched.execute().name == "Deployed"
    assert watched.rests() and "| svc | serving |" in find_overview(prefect_server, name)["data"]

    standin.ask(f"http://127.0.0.1:{site.port}/standin/settings", {"fail_every": 1})
    healed = watched.execute()
    assert healed.name == "Healed" and "a request failed twice" in healed.message
    assert watched.rests()

    site.crash("n2")
    assert watched.execute().name == "BackingOff"
    assert watched.rests() and watched.faults() == ["loop"]

    preheat.stop("svc", site.cluster)
    assert watched.execute().name == "Stopped"
    assert watched.rests() and watched.faults() == []


def test_a_lost_node_is_told_of_and_a_pause_holds_back_the_heal(site, watch, prefect_server):
    preheat.deploy(recipe := site.recipe(nodes=1), site.cluster)
    watched = watch(site, recipe)
    with site.unreachable("n1"):
        assert watched.execute().name == "Unreachable" and watched.faults() == ["node"]
        prefect_server.request("POST", f"/deployments/{watched.id}/pause_deployment")
        wait_until(lambda: not watched.watchdog._supervision[0][1].is_free, "the pause or another run")
    for run in watched.runs():
        prefect_server.request("DELETE", f"/flow_runs/{run['id']}")
    site.crash("n1")
    wait_until(lambda: "lost a rank" in str(watched.watchdog._glances), "the death to be seen")
    assert not watched.runs() and watched.faults() == ["node"]

    prefect_server.request("POST", f"/deployments/{watched.id}/resume_deployment")
    assert watched.execute().name == "Healed"
    assert watched.rests() and watched.faults() == []


def test_a_new_warning_starts_one_run_and_clears_without_any(site, watch, monkeypatch):
    preheat.deploy(recipe := site.recipe(nodes=1), site.cluster)
    monkeypatch.setattr("preheat.upkeep.headroom._PLENTY_BYTES", 1e18)
    monkeypatch.setattr("preheat.upkeep.headroom._LOW_DISK", 2)
    watched = watch(site, recipe)
    assert "warning: n1: the disk at" in watched.execute().message
    assert watched.rests() and watched.faults() == ["disk"]
    monkeypatch.setattr("preheat.upkeep.headroom._LOW_DISK", 0)
    assert watched.rests() and watched.faults() == []


def test_a_survey_does_not_wait_for_a_node_that_is_known_to_be_silent(site):
    preheat.deploy(site.recipe(nodes=1), site.cluster)
    with socket.create_server(("127.0.0.1", 0)) as mute:
        site.edit_cluster(n2={"host": "127.0.0.1", "port": mute.getsockname()[1]})
        with site.fleet() as fleet, known_to_be_silent(["n1", "n2"]):
            found = survey(fleet, about="svc")
    assert found.views["n2"].late and found.runs(found.state("svc").current)


def test_a_dead_gateway_is_revived(new_site, watch, name):
    site = new_site(nodes=1, name=name)
    preheat.deploy(recipe := site.recipe("one"), site.cluster)
    watched = watch(site, recipe)
    assert watched.rests()
    [proxy] = site.folder.glob("n1/data/gateway/**/unit.json")
    processes.stop(None, str(proxy.parent), 0)
    assert watched.execute().name == "Healthy"
    assert watched.rests() and preheat.status(site.cluster).gateway.state == "running"


def test_a_replica_that_a_killed_change_left_behind_is_brought_into_step(new_site, watch, name):
    site, keys = new_site(nodes=3, name=name), {"replicas": 2}
    site.deploy("old", keys=keys).expect(0)
    with site.cues.holding("new", "boot"):
        change = site.deploy("new", keys=keys)
        site.wait_at(change, "new", "boot")
        site.cues.let_through("new", "boot")
        site.wait_at(change, "new", "boot")
        site.kill(change)
    watched = watch(site, site.recipe("new", keys=keys))
    with site.fleet() as fleet:
        concerns = checks.check_health(fleet, survey(fleet), watched.listed, with_gateway=False)
    assert "svc#2 should follow the first replica" in concerns
    assert watched.execute().name == "Healed"
    assert watched.rests() and site.cues.versions() == ["new", "new"]


@pytest.mark.parametrize(
    ("seen", "opens_in_h", "memory", "concerns"),
    [
        (Sight.UNCHANGED, 2, {}, []),
        (Sight.LOCKED, 2, {}, None),
        (Sight.NEW, -1, {}, ["new should be deployed"]),
        (Sight.NEW, 2, {}, ["new should be fetched"]),
        (Sight.NEW, 2, {"prefetched": "new"}, ["new should be fetched"]),
        (Sight.NEW, 2, {"prefetched": "old", "announced": "old"}, ["new should be fetched"]),
        (Sight.NEW, 2, {"prefetched": "new", "announced": "new"}, []),
        (Sight.NEW, -1, {"prefetched": "new", "announced": "new"}, ["new should be deployed"]),
    ],
)
def test_a_digest_that_waits_for_its_window_needs_no_run(
    site, monkeypatch, seen, opens_in_h, memory, concerns
):
    opens = datetime.now(UTC) + timedelta(hours=opens_in_h)
    entry = SimpleNamespace(window=f"{opens:%H:%M}-{opens + timedelta(hours=2):%H:%M}")
    with site.fleet() as fleet:
        WatchMemory(**memory).write(fleet.nodes(), "svc")
        found = SimpleNamespace(sight=seen, digest="new", nodes=fleet.nodes())
        monkeypatch.setattr(checks, "sight", lambda *_: found)
        given = checks.check_digest(fleet, None, SimpleNamespace(service="svc", entry=entry), "UTC")
    assert given == (None if concerns is None else dict.fromkeys(concerns))


def test_an_edge_of_its_hours_that_was_missed_is_made_up_for(site, watch):
    preheat.deploy(recipe := site.recipe(nodes=1), site.cluster)
    later = datetime.now(UTC) + timedelta(hours=2)
    watched = watch(site, recipe, active=f"{later:%H}:00-{later:%H}:30")
    assert watched.execute().name == "Stopped"
    assert watched.rests() and site.serving() is None


def test_an_upgrade_drops_the_run_a_minute_and_keeps_its_schedule_off(site, prefect_server, monkeypatch):
    watched = Watched(site, prefect_server, monkeypatch, site.recipe())
    path = f"/deployments/{watched.id}"
    earlier = {"version": "earlier", "schedules": [{"schedule": {"interval": 60}, "active": False}]}
    prefect_server.request("PATCH", path, earlier)
    assert watched.register(watched.config) == watched.id
    found = prefect_server.request("GET", path)
    assert [each["schedule"]["interval"] for each in found["schedules"]] == [86400] and is_paused(found)
    prefect_server.request("DELETE", path)
