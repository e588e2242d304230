"""The controller is killed at each stage of a change. `Clients` fails a case for any lost request."""

import contextlib
import json
import signal
import time

import pytest

from preheat.agent.gateway.folder import editing
from tests.flows.gateway_site import gateway_site
from tests.lab.harness import wait_until
from tests.standin.hub import model_files

LAYOUTS = {"room": (2, 1), "no room": (1, 1), "rolling": (4, 3), "rolling, no room": (3, 3)}
"""Nodes and replicas."""
BENCHMARK = {"concurrency": [1], "requests": 1, "input_len": [16], "output_len": [2], "max_regression": 1}


class Change:
    """A deploy of a new version. From `supply` on, each method brings it to a stage that it cannot leave."""

    def __init__(self, site, clients, replicas):
        self.site, self.cues, self.clients = site, site.cues, clients
        [self.old], self.new = clients.versions(), site.new_version()
        self.keys, self.settings, self.command = {"replicas": replicas}, {}, None

    def deploy(self):
        self.command = self.site.deploy(self.new, keys=self.keys, **self.settings)
        return self.command

    def kill(self):
        if self.command.code != -signal.SIGKILL:
            self.site.kill(self.command)

    def _until(self, version, stage):
        self.cues.hold(version, stage)
        self.site.wait_at(self.command or self.deploy(), version, stage)

    def supply(self):
        hub, self.keys["model"] = self.site.hub, f"lab/{self.new}"
        hub.publish(self.keys["model"], model_files(100_000, seed=self.new))
        hub.faults.stall = 1
        self.deploy().wait_for(lambda: not hub.faults.stall)

    def launch(self):
        self.cues.hold(self.new, "boot")
        self.deploy().wait_for("boot: attempt")

    def health(self):
        self._until(self.new, "boot")

    def warmup(self):
        self._until(self.new, "warmup")

    def warmup_of_a_broken_release(self):
        self.settings["fault"] = "garbage"
        self.warmup()

    def benchmark(self):
        self.keys["benchmark"] = BENCHMARK
        self._until(self.new, "benchmark")

    def route(self):
        """The new release is recorded, and the gateway is never told."""
        self.warmup()
        with editing(str(self.site.folder / "n1/data/gateway")):
            self.cues.release()
            self.command.wait_for("record: done")
            self.kill()

    def drain(self):
        self.cues.hold(self.old, "stream")
        self.clients.long_stream()
        self.deploy().wait_for("draining")

    def stop_old(self):
        self._until(self.old, "stop")

    def health_of_a_release_that_dies(self):
        self.health()
        self.kill()
        self.cues.spoil(self.new)
        self.cues.release()
        wait_until(lambda: not self.cues.ranks(self.new), "the new rank to exit")

    def restore_old(self):
        self.cues.spoil(self.new)
        self._until(self.old, "boot")

    def second_replica(self):
        self.health()
        self.cues.let_through(self.new, "boot")
        self.site.wait_at(self.command, self.new, "boot")

    def restore_replicas(self):
        self.second_replica()
        self.cues.spoil(self.new)
        self.cues.release()
        self._until(self.old, "boot")


def is_paused(site):
    """A pause lapses by itself, so it alone would not keep clients from a release that has yet to pass."""
    routes = [json.loads(path.read_text()) for path in site.folder.glob("n1/data/gateway/routes/*.json")]
    return max(route.get("paused_until", 0) for route in routes) > time.time()


@pytest.fixture(scope="module")
def serving(prefect_server):
    """Gives a site that serves. To save a deploy, it is the last case's, if that passed with this layout."""
    with contextlib.ExitStack() as cleanup:
        sound = {}

        @contextlib.contextmanager
        def lend(layout, folder):
            if not (site := sound.pop(layout, None)):
                cleanup.close()
                sound.clear()
                nodes, replicas = LAYOUTS[layout]
                site = cleanup.enter_context(gateway_site(folder, nodes=nodes))
                site.deploy(site.new_version(), keys={"replicas": replicas}).expect(0)
            for backoff in site.folder.glob("n*/data/services/*/supervision.json"):
                backoff.unlink()
            yield site
            sound[layout] = site

        yield lend


# The next run finishes a switch whose ranks are all up, and undoes any other.
CASES = [
    ("room", Change.supply, "supervise", "old"),
    ("room", Change.launch, "deploy", "new"),
    ("room", Change.health, "start", "new"),
    ("room", Change.warmup_of_a_broken_release, "supervise", "old"),
    ("room", Change.benchmark, "supervise", "new"),
    ("room", Change.route, "supervise", "new"),
    ("room", Change.drain, "supervise", "new"),
    ("room", Change.stop_old, "deploy", "new"),
    ("room", Change.health_of_a_release_that_dies, "supervise", "old"),
    ("no room", Change.drain, "supervise", "old"),
    ("no room", Change.stop_old, "supervise", "old"),
    ("no room", Change.launch, "deploy", "new"),
    ("no room", Change.health, "supervise", "new"),
    ("no room", Change.warmup_of_a_broken_release, "start", "old"),
    ("no room", Change.benchmark, "deploy", "new"),
    ("no room", Change.route, "supervise", "new"),
    ("no room", Change.restore_old, "start", "old"),
    ("rolling", Change.stop_old, "supervise", "new"),
    ("rolling", Change.second_replica, "deploy", "new"),
    ("rolling", Change.restore_replicas, "start", "old"),
    ("rolling, no room", Change.stop_old, "deploy", "new"),
    ("rolling, no room", Change.second_replica, "start", "new"),
    ("rolling, no room", Change.restore_replicas, "supervise", "old"),
]


@pytest.mark.parametrize(("layout", "stage", "then", "serves"), CASES)
def test_the_next_run_settles_a_killed_change(serving, tmp_path, layout, stage, then, serves):
    _, replicas = LAYOUTS[layout]
    fails = stage is Change.warmup_of_a_broken_release
    with serving(layout, tmp_path) as site, site.clients() as clients:
        change = Change(site, clients, replicas)
        stage(change)

        change.kill()

        if layout != "no room" or stage is Change.drain:
            clients.served()
        else:
            wait_until(lambda: clients.are_held() and not is_paused(site), "the hold to outlast the pause")
        site.cues.release()
        site.hub.reset()
        if then == "supervise":
            assert (ending := site.supervise()).is_failed() == fails, ending
        else:
            (change.deploy() if then == "deploy" else site.run("start", "svc")).expect(int(fails))
        site.assert_settled(clients, getattr(change, serves), replicas)
        if serves == "old" and replicas == 1:
            assert not site.cues.was_asked(change.new)


def test_after_ctrl_c_amid_a_rolling_change_supervision_returns_every_replica(serving, tmp_path):
    with serving("rolling, no room", tmp_path) as site, site.clients() as clients:
        change = Change(site, clients, 3)
        change.second_replica()

        change.command.interrupt().expect(130, "preheat start")

        assert site.supervise().name == "Healed"
        site.assert_settled(clients, change.old, replicas=3)


def test_a_change_that_loses_its_controller_and_its_node_is_undone_on_a_free_node(new_site):
    site, keys = new_site(nodes=2), {"rollout": {"overlap": "never"}}
    site.deploy("old", "--nodes", "n2", keys=keys).expect(0)
    with site.clients() as clients, site.cues.holding("new", "boot"):
        change = site.deploy("new", keys=keys)
        site.wait_at(change, "new", "boot")
        site.kill(change)
        site.crash("n2")

        with site.unreachable("n2"):
            site.run("start", "svc").expect(0)

            assert clients.versions() == {"old"} and site.cues.versions() == ["old"]
            assert [unit.node for unit in site.survey().units] == ["n1"]
        assert site.supervise().name == "Healthy"
        site.assert_settled(clients, "old")
