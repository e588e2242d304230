"""The proxies on a node: what was launched, and what answers."""

from __future__ import annotations

import contextlib
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from preheat.agent.gateway import instances
from preheat.agent.store import turns
from preheat.errors import PreheatError, Refused
from preheat.gateway.address import folder_of
from preheat.gateway.proxy import formats
from preheat.nodes.fleet import attempts
from preheat.nodes.node import Node
from preheat.progress import Progress, Report
from preheat.record import Record
from preheat.spec.cluster import Cluster


class Launch(Record):
    """One start of the proxy."""

    format: int = 1
    id: str
    """Also its container's name."""
    cluster: str
    runtime: Literal["docker", "process"]
    port: int
    code: str
    fingerprint: str
    """Of all that only a new launch can change."""


@dataclass(frozen=True)
class Proxies:
    node: Node
    launches: tuple[Launch, ...]
    """The oldest first."""
    statuses: dict[str, formats.Status]
    settings: str | None
    stopped: bool
    """By `gateway stop`."""

    @classmethod
    def on(cls, node: Node) -> Proxies:
        found = node.remote(instances.look)(folder_of(node))
        statuses = {name: formats.load(formats.Status, text) for name, text in found["statuses"].items()}
        launches = tuple(map(Launch.model_validate, found["launches"]))
        return cls(node, launches, statuses, found["settings"], found["stopped"])

    @property
    def settings_in_force(self) -> formats.Settings | None:
        with contextlib.suppress(ValueError):
            return formats.load(formats.Settings, self.settings or "")
        return None

    @property
    def running(self) -> list[Launch]:
        return [launch for launch in self.launches if launch.id in self.statuses]

    @property
    def ended(self) -> list[Launch]:
        """Or hung."""
        return [launch for launch in self.launches if launch.id not in self.statuses]

    @property
    def serving(self) -> list[Launch]:
        return [launch for launch in self.unretired if self.statuses[launch.id].instance.ready]

    @property
    def unretired(self) -> list[Launch]:
        return [launch for launch in self.running if not self.statuses[launch.id].instance.retiring]

    @property
    def need_revival(self) -> bool:
        """Whether it should serve, and there is anything here but the one proxy that does."""
        is_wanted = not self.stopped and self.settings is not None
        return is_wanted and not (len(self.serving) == 1 == len(self.unretired) and not self.ended)

    def of(self, cluster: Cluster) -> list[Launch]:
        """On the gateway's node, one on its port is the same gateway, from before the cluster was renamed."""
        port = cluster.gateway.port if cluster.gateway and cluster.gateway_node == self.node.name else None
        return [launch for launch in self.launches if launch.cluster == cluster.name or launch.port == port]

    def names_of(self, cluster: Cluster) -> list[str]:
        """Those that the cluster has gone by, under which its keys are kept."""
        return sorted({cluster.name, *(launch.cluster for launch in self.of(cluster))})

    def require_own(self, cluster: Cluster) -> None:
        """A folder has one set of keys and routes."""
        for launch in (each for each in self.serving if each not in self.of(cluster)):
            raise Refused(
                f"the gateway of cluster {launch.cluster} runs from this data_dir, on port {launch.port}",
                node=self.node.name,
                hint="Stop that gateway, or choose another `node` in [gateway], or another `data_dir`.",
            )


def on_those_that_answer(nodes: Sequence[Node]) -> list[Proxies]:
    return [found for found in attempts(nodes, Proxies.on) if isinstance(found, Proxies)]


@contextlib.contextmanager
def locked(node: Node, report: Report) -> Iterator[None]:
    """Only one run at a time starts or stops proxies on a node."""
    token, waiting = uuid.uuid4().hex, Progress("waiting for another run that is changing the gateway")
    take = node.remote(turns.take, on_event=lambda _: report(waiting))
    try:
        take(token, [f"{folder_of(node)}/launch.lock"], 0o700)
        yield
    finally:
        with contextlib.suppress(PreheatError):
            if node.connected:
                node.remote(turns.give_up)(token)
