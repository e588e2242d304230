"""One change at a time on a node, across controllers."""

from __future__ import annotations

import functools
import getpass
import os
import secrets
import socket
import time
from collections.abc import Iterable
from urllib.parse import quote

from preheat.agent.store import lease, records
from preheat.errors import LeaseLost, PreheatError, Refused
from preheat.nodes.fleet import Fleet, attempts
from preheat.nodes.node import AgentError, Node
from preheat.record import Record


class NodeBusy(Refused):
    """Another run holds a node."""


class Holder(Record):
    who: str
    doing: str
    service: str | None = None
    host: str
    pid: int
    since: float
    generation: int = 0
    connected: bool = True
    seconds_left: float = 0
    run: str | None = None
    """Tells one run's leases from another's. An earlier preheat gives none."""
    mends: bool = False
    """It needs only what the records name, so on shared nodes it may run during a prune."""

    @classmethod
    def here(cls, doing: str, service: str | None, mends: bool = False) -> Holder:
        return cls(
            who=whoami(),
            doing=doing[:100],
            service=service and service[:100],
            host=socket.gethostname(),
            pid=os.getpid(),
            since=time.time(),
            run=secrets.token_hex(8),
            mends=mends,
        )

    @classmethod
    def of(cls, holding: lease.Holding) -> Holder:
        now = {name: value for name, value in holding.items() if name != "holder"}
        return cls.model_validate(holding["holder"] | now)

    def __str__(self) -> str:
        since = time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(self.since))
        return f"{self.who} (pid {self.pid}, {self.doing}, since {since})"

    @property
    def is_dead(self) -> bool:
        """Only its own machine can know."""
        if self.connected or self.host != socket.gethostname():
            return False
        try:
            os.kill(self.pid, 0)
        except OSError as error:
            return isinstance(error, ProcessLookupError)
        return False


def whoami() -> str:
    try:
        user = getpass.getuser()
    except (KeyError, OSError):
        user = str(os.getuid())
    return f"{user}@{socket.gethostname()}"


def holder_of(node: Node) -> Holder | None:
    found = node.remote(lease.peek)(lease_path(node))
    return Holder.of(found) if found else None


def busy(node: str, holder: Holder, what: str = "the node") -> NodeBusy:
    return NodeBusy(
        f"{what} is locked by {holder}",
        node=node,
        stage="lock",
        hint="Wait for that run, or cancel it. A run that lost its network holds on for two minutes.",
    )


def lease_path(node: Node) -> str:
    # Nodes may share a data_dir, and cluster files may call one machine by different names.
    return f"{node.data_dir}/leases/{quote(node.hostname, safe='')}.json"


def lost(node: Node, error: AgentError) -> PreheatError:
    if error.kind != "lease_lost":
        return error
    return LeaseLost(
        f"{error.message} took the node while this run was out of reach, so this run changes no more",
        node=node.name,
        hint="`preheat status` shows what serves now.",
    )


class Lease:
    """Of whole nodes."""

    def __init__(self, fleet: Fleet, doing: str, service: str | None) -> None:
        self._fleet = fleet
        self._token = secrets.token_hex(16)
        self._generations: dict[str, int] = {}
        self.holder = Holder.here(doing, service)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(name for name in self._fleet.cluster.node_names if name in self._generations)

    def take(self, names: Iterable[str]) -> None:
        """In one order for every controller, so that of two rivals exactly one wins."""
        for node in sorted(self._fleet.nodes(set(names) - set(self._generations)), key=lease_path):
            self._generations[node.name] = self._claim(node)
            node.on_reconnect = functools.partial(self.check, node)
            node.remote(records.node_id)(node.data_dir, create=True)

    def check(self, node: Node) -> None:
        """Raise LeaseLost if another run has held the node since this one took it. Every change calls it."""
        node.on_reconnect = functools.partial(self.check, node)
        try:
            node.remote(lease.check)(lease_path(node), self._token, self._generations[node.name])
        except AgentError as error:
            raise lost(node, error) from None

    def release(self) -> None:
        """A lease that cannot be released runs out by itself."""

        def release(node: Node) -> None:
            node.on_reconnect = None
            if node.connected:
                node.remote(lease.release, timeout=10, resend=False)(lease_path(node), self._token)

        attempts(self._fleet.nodes(self._generations), release)
        self._generations.clear()

    def _claim(self, node: Node) -> int:
        claim = functools.partial(
            node.remote(lease.claim), lease_path(node), self._token, self.holder.model_dump()
        )
        over = None
        while holding := (answer := claim(over))["held_by"]:
            other = Holder.of(holding)
            if other.is_dead:
                over = other.generation
            elif other.connected:
                raise busy(node.name, other)
            else:
                node.pause(0.25)
        return answer["generation"]
