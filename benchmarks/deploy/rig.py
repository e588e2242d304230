"""The lab with shaped links, a Prefect server of its own, and commands that are watched while they run."""

import contextlib
import dataclasses
import os
import re
import time
from pathlib import Path

from tests.lab.harness import Lab
from tests.lab.harness.layers import Tree
from tests.lab.harness.system import run
from tests.standin.hub import model_files

MODEL = "lab/synth"
MIB = 1 << 20
_SHARDS = 10
_LAYERS = 4
_ENDED = re.compile(r"  ([a-z ]+?)(?: \[(\w+)\])?: done in (?:(\d+) min ?)?(?:([\d.]+) s)?")


@dataclasses.dataclass
class Watched:
    seconds: float = 0
    uplink_bytes: int = 0
    cpu_busy: float = 0
    """The share of all cores that was in use."""
    received: list = dataclasses.field(default_factory=list)
    """Each second: the time, then the bytes that each node has received."""


@dataclasses.dataclass
class Payload:
    image: object
    weights: int

    @property
    def size(self):
        return self.image.size + self.weights


def cpu_seconds():
    """Spent by the whole machine, kernel and network stack included."""
    user, nice, system, _, _, interrupts, soft = map(int, Path("/proc/stat").read_text().split()[1:8])
    return (user + nice + system + interrupts + soft) / os.sysconf("SC_CLK_TCK")


def _received(node):
    lines = Path(f"/proc/{node.pid}/net/dev").read_text().splitlines()[2:]
    return sum(int(line.split()[1]) for line in lines if not line.strip().startswith("lo:"))


class Rig:
    def __init__(self, lab, scale):
        self.lab, self.scale = lab, scale
        self.env = {"PREHEAT_HOME": str(lab.folder / "preheat"), "PREHEAT_SERVER_PORT": "0"}

    @classmethod
    @contextlib.contextmanager
    def assembled(cls, scale):
        with Lab() as lab:
            rig = cls(lab, scale)
            rig.preheat("server", "start")
            try:
                yield rig
            finally:
                rig.preheat("server", "stop")

    def reset(self, nodes, mbit=None):
        """Empty nodes, and every link at this rate in each direction."""
        chosen = self.lab.grow(nodes)
        self.lab.reset()
        if mbit:
            for link in (self.lab.uplink, *(link for n in chosen for link in (n.management, n.fabric))):
                link.shape(mbit)
        return chosen

    def publish(self, megabytes):
        """A model and an image that add up to about this size, seven parts to three."""
        megabytes *= self.scale
        self.lab.hub.publish(MODEL, model_files(int(megabytes * 0.7) * MIB, _SHARDS, MODEL))
        # sparkrun checks the model with GNU stat and xargs, inside the container.
        tools = Tree({f"/usr/local/bin/{name}": Path("/usr/bin", name) for name in ("stat", "xargs")})
        tools.borrow_libraries("/usr/bin/stat")
        padding = megabytes * 0.3 - self.lab.image().size / MIB
        image = self.lab.image(padding=[max(1, round(padding / _LAYERS))] * _LAYERS, files=tools)
        return Payload(image, sum(file.size for file in self.lab.hub.files(MODEL).values()))

    def preheat(self, *arguments):
        return self.lab.preheat(*arguments, env=self.env, timeout=1800).expect(0)

    def watch(self, nodes, start, each_tick=lambda started, elapsed: None):
        """Time a process from its start to its exit. `start` returns something with `poll`."""
        run("sync")
        watched, before = Watched(), [_received(node) for node in nodes]
        uplink, cpu, began = self.lab.uplink.sent, cpu_seconds(), time.monotonic()
        started, ended = start(), False
        while not ended:
            time.sleep(0.05)
            ended, elapsed = started.poll() is not None, time.monotonic() - began
            each_tick(started, elapsed)
            if ended or elapsed >= len(watched.received):
                counts = [_received(node) - base for node, base in zip(nodes, before, strict=True)]
                watched.received.append([round(elapsed, 2), *counts])
        watched.seconds, watched.uplink_bytes = round(elapsed, 2), self.lab.uplink.sent - uplink
        watched.cpu_busy = round((cpu_seconds() - cpu) / elapsed / os.cpu_count(), 2)
        return watched

    def watch_preheat(self, nodes, *arguments, each_tick=lambda process: None):
        """Also gives the command's JSON, and when each stage ran on each node."""
        commands, spans = [], []

        def start():
            commands.append(self.lab.spawn(*arguments, "--json", env=self.env))
            return commands[0].process

        def tick(process, elapsed):
            each_tick(process)
            for stage, node, minutes, seconds in _ENDED.findall(commands[0].stderr)[len(spans) :]:
                took = int(minutes or 0) * 60 + float(seconds or 0)
                spans.append([stage, node, round(elapsed - took, 2), round(elapsed, 2)])

        watched = self.watch(nodes, start, tick)
        return watched, commands[0].expect(0).json, spans
