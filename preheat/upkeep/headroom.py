"""Whether a node's disk is filling, or the memory that its GPU shares with Linux is running out."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from preheat.agent.facts import headroom
from preheat.nodes.docker_link import DockerError
from preheat.nodes.fleet import Fleet, attempts
from preheat.nodes.node import Node
from preheat.progress import human_bytes
from preheat.spec.hardware import hardware_named
from preheat.supply.images.daemon import Daemon
from preheat.supply.images.space import store_folder
from preheat.upkeep.alerts import Alert, Fault

_LOW_DISK = 0.1
# A tenth of a large array still holds several models.
_PLENTY_BYTES = 200e9
# An engine that takes 0.9 of a Spark's memory leaves about twice this.
_LOW_MEMORY = 0.03
# Between the two limits nothing changes, so a figure that hovers at one is announced once.
_CLEAR_FACTOR = 1.5
_TIMEOUT_S = 10
_MEMORY_HINT = (
    "A node whose GPU shares its memory can freeze when that runs out. Stop what else holds it "
    "(`ps aux --sort=-rss`, /dev/shm), or deploy with a smaller share of it."
)


@dataclass(frozen=True)
class Gauge:
    alert: Alert
    """What to say if it is low."""
    left: float
    limit: float

    @property
    def is_low(self) -> bool:
        return self.left < self.limit

    @property
    def is_clear(self) -> bool:
        return self.left >= self.limit * _CLEAR_FACTOR


def read_gauges(fleet: Fleet, nodes: Sequence[Node]) -> list[Gauge]:
    """A node that cannot say has none."""

    def read(node: Node) -> list[Gauge]:
        paths = [node.data_dir, node.path(node.settings.hf_home), *_docker_folders(fleet, node)]
        found = node.remote(headroom.read, timeout=_TIMEOUT_S)(paths)
        unified = hardware_named(node.settings.hardware).unified_memory
        return list(gauges_of(node.name, found, unified, fleet.command("prune")))

    return [gauge for found in attempts(nodes, read) if isinstance(found, list) for gauge in found]


def gauges_of(node: str, found: headroom.Headroom, unified: bool, prune: str) -> Iterator[Gauge]:
    for disk in found["disks"]:
        mount, free, size = disk["mount"], disk["free_bytes"], disk["size_bytes"]
        cause = f"{node}: the disk at {mount} has {human_bytes(free)} free of {human_bytes(size)}"
        hint = f"`{prune}` shows what preheat can remove."
        alert = Alert("disk_filling", "disk filling", cause, hint, Fault("disk", node, mount), node)
        yield Gauge(alert, free, min(size * _LOW_DISK, _PLENTY_BYTES))
    total, left = found["memory_bytes"], found["memory_available_bytes"]
    if unified and total and left is not None:
        cause = f"{node}: {human_bytes(left)} of its {human_bytes(total)} of memory is available"
        alert = Alert("memory_low", "memory running out", cause, _MEMORY_HINT, Fault("memory", node), node)
        yield Gauge(alert, left, total * _LOW_MEMORY)


def _docker_folders(fleet: Fleet, node: Node) -> list[str]:
    with contextlib.suppress(DockerError):
        if fleet.cluster.runtime == "docker":
            return [str(Daemon.on(node).info["DockerRootDir"]), store_folder(node)]
    return []
