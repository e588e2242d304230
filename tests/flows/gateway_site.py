"""Local nodes behind a gateway, driven through the `preheat` command."""

import contextlib
import itertools
import os

import tomlkit

from preheat.agent import processes
from tests import standin
from tests.clients import Clients
from tests.flows.site import Site, local_cluster
from tests.lab.harness.command import Command
from tests.lab.harness.system import wait_until
from tests.standin.cues import Cues
from tests.standin.hub import Hub, model_files


class GatewaySite(Site):
    """`gateway` adds to that table, or is None for a cluster without one. `keys` are the cluster's."""

    def __init__(self, folder, hub, nodes=2, gateway=(), **keys):
        super().__init__(folder)
        self.hub, self.cues, self.count = hub, Cues(folder / "cues"), nodes
        self.url, self._key = f"http://127.0.0.1:{self.port}", None
        self._first_port = standin.free_port()
        self._commands, self._versions = [], itertools.count(1)
        self._keys = {"hf_endpoint": hub.url, **keys}
        if gateway is not None:
            self._keys["gateway"] = {"host": "127.0.0.1", "port": self.port, **dict(gateway)}
        self.edit_cluster()

    def edit_cluster(self, count=None, **changes):
        self.count = count or self.count
        local_cluster(self.folder, self.count, changes, **self._keys)

    @property
    def key(self):
        """A gateway key, made when it is first wanted."""
        self._key = self._key or self.run("keys", "add", "clients").expect(0).json["key"]
        return self._key

    def clients(self, model="svc", **options):
        return Clients(self.url, self.key, model, **options)

    def new_version(self):
        return f"v{next(self._versions)}"

    def recipe(self, version, name="svc", keys=None, **settings):
        """One rank of the stand-in, served as `name`, with `settings` as its STANDIN_ variables."""
        settings = {"version": version, "cues": str(self.cues.folder), "tpot_ms": 20} | settings
        table = {
            "engine": "vllm",
            "model": "lab/tiny",
            "entrypoint": standin.entrypoint(),
            "port": self._first_port,
            "args": ["--served-model-name", name],
            "env": {f"STANDIN_{key.upper()}": value for key, value in settings.items()},
            "boot": {"attempts": 1, "backoff": 0, "drain_timeout": 300, "stop_timeout": 300},
            "warmup": {"rounds": 0},
            "quality": {"enabled": False},
            "benchmark": {"enabled": False},
        }
        path = self.folder / "recipes" / version / f"{name}.toml"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(tomlkit.dumps(table | (keys or {})))
        return path

    def run(self, *words, **env):
        """Start `preheat ... --cluster ... --json`, and return while it runs."""
        folder = self.folder / "runs" / str(len(self._commands))
        self._commands.append(
            Command([*words, "--cluster", self.cluster, "--json"], os.environ | env, folder)
        )
        return self._commands[-1]

    def deploy(self, version, *flags, **recipe):
        return self.run("deploy", self.recipe(version, **recipe), *flags)

    def wait_at(self, command, version, stage):
        """Wait until a rank of this version waits at a stage that is held, and return its pid."""
        command.wait_for(lambda: self.cues.waiting(version, stage))
        [pid] = self.cues.waiting(version, stage)
        return pid

    def kill(self, command):
        assert command.code is None, f"it ended before it could be killed\n{command}"
        command.kill()
        wait_until(lambda: not self.survey().holder_of("svc"), "its leases to end")

    def assert_settled(self, clients, version, replicas=1):
        """Only this version runs and answers, and no other rank, journal or lease is left."""
        surveyed = self.survey()
        assert not (holder := surveyed.holder_of("svc")), holder
        assert not (journals := [name for name, state in surveyed.states.items() if state.journal]), journals
        assert (running := self.cues.versions()) == [version] * replicas, running
        assert [unit.running for unit in surveyed.units] == [True] * replicas, surveyed.units
        assert (answering := clients.versions()) == {version}, answering
        assert (status := self.status()).state == "serving", status

    def close(self):
        for command in self._commands:
            command.kill()
        for record in self.folder.glob("n*/data/**/unit.json"):
            processes.stop(None, str(record.parent), 0)


@contextlib.contextmanager
def gateway_site(folder, **options):
    with Hub() as hub, contextlib.closing(GatewaySite(folder, hub, **options)) as site:
        hub.publish("lab/tiny", model_files(100_000))
        yield site
