"""One change at a time to a service on shared nodes, and the short locks that neighbours queue for."""

from __future__ import annotations

import contextlib
import functools
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from preheat.agent.store import records, shared_leases
from preheat.agent.store.shared_leases import SERVICE
from preheat.nodes.fleet import Fleet, attempts, together
from preheat.nodes.node import AgentError, Node
from preheat.planning.allocation import Allocation, Share
from preheat.progress import Progress, Report
from preheat.record import Record
from preheat.state.lease import Holder, busy, lease_path, lost


class Reservation(Record):
    share: Share
    place: int
    """Of the share in its allocation."""


@dataclass(frozen=True)
class ServiceLease:
    node: str
    service: str
    holder: Holder
    live: bool
    reserved: Mapping[str, Reservation]
    """By record."""


def leases_on(node: Node) -> tuple[Holder | None, list[ServiceLease]]:
    """The holder of the whole node, and the services' leases."""
    found = node.remote(shared_leases.peek)(lease_path(node))
    leases = [_lease(node.name, service, entry) for service, entry in found["services"].items()]
    return Holder.of(found["whole"]) if found["whole"] else None, leases


def reservations(leases: Iterable[ServiceLease]) -> dict[str, Allocation]:
    """By record."""
    shares = defaultdict(list)
    reserved = (item for lease in leases for item in lease.reserved.items())
    for record, each in sorted(reserved, key=lambda item: item[1].place):
        shares[record].append(each.share)
    return {record: Allocation(shares=tuple(found)) for record, found in shares.items()}


def _lease(node: str, service: str, entry: shared_leases.Entry) -> ServiceLease:
    holding = entry["holding"]
    holder = Holder.of(holding) if holding else Holder.model_validate(entry["holder"] | {"connected": False})
    # The holder's cluster file may call the node something else.
    reserved = {
        record: Reservation.model_validate(each | {"share": each["share"] | {"node": node}})
        for record, each in entry["reserved"].items()
    }
    return ServiceLease(node, service, holder, bool(holding) and not holder.is_dead, reserved)


def _locked_thing(obstacle: str | None, wanted: Collection[str]) -> str:
    return (obstacle and obstacle in wanted and obstacle.removeprefix(SERVICE)) or "the node"


class SharedLease:
    """Of a service, and of each other service whose record the run may write."""

    def __init__(self, fleet: Fleet, doing: str, service: str, mends: bool = False) -> None:
        self._fleet = fleet
        self._service = service
        self._services: dict[str, set[str]] = {}
        self._reserved: dict[str, set[str]] = defaultdict(set)
        self._turns: dict[str, list[str]] = defaultdict(list)
        self.holder = Holder.here(doing, service, mends)
        self._run = str(self.holder.run)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(name for name in self._fleet.cluster.node_names if name in self._services)

    def lacking(self, names: Iterable[str], services: Collection[str]) -> set[str]:
        return {name for name in names if not self._services.get(name, set()).issuperset(services)}

    def take(self, names: Iterable[str], others: Iterable[str] = ()) -> None:
        """In one order for every controller, so that of two rivals exactly one wins."""
        services = {self._service, *others}
        for node in self._in_order(self.lacking(names, services)):
            new = services - self._services.get(node.name, set())
            self._claim(node, [SERVICE + service for service in sorted(new)])
            self._services[node.name] = new | self._services.get(node.name, set())
            node.on_reconnect = functools.partial(self.check, node)
            node.remote(records.node_id)(node.data_dir, create=True)

    def check(self, node: Node) -> None:
        """Raise LeaseLost if another run has had the service, the node, or what this one reserved there."""
        node.on_reconnect = functools.partial(self.check, node)
        names = [SERVICE + service for service in self._services[node.name]]
        try:
            node.remote(shared_leases.check)(lease_path(node), self._run, names, self._turns[node.name][:])
        except AgentError as error:
            raise lost(node, error) from None

    def release(self) -> None:
        """A lease that cannot be released runs out by itself."""
        nodes = self._fleet.nodes(self._services)
        for node in nodes:
            node.on_reconnect = None
        self._let_go(nodes, {})
        self._services.clear()

    @contextlib.contextmanager
    def turn(self, locks: Mapping[str, Sequence[str]], report: Report) -> Iterator[None]:
        """Queue for the named locks of each node."""
        asked = []
        try:
            for node in self._in_order(locks):
                asked.append(node)
                self._turns[node.name] += locks[node.name]
                self._claim(node, list(locks[node.name]), report)
            yield
        finally:
            for node in asked:
                self._turns[node.name] = [n for n in self._turns[node.name] if n not in locks[node.name]]
            # The run may have gone on with new connections.
            self._let_go(self._fleet.nodes(node.name for node in asked), locks)

    def reserve(self, record: str, allocation: Allocation, fence: Sequence[ServiceLease]) -> bool:
        """Under the lock on the allocations. False if the choice must be made again."""

        def on(name: str) -> bool:
            node, share = self._fleet.node(name), allocation.on(name)
            noted = share and Reservation(share=share, place=allocation.nodes.index(name)).model_dump()
            lapsed = [each.service for each in fence if each.node == name]
            try:
                return node.remote(shared_leases.reserve)(
                    lease_path(node), self._run, self._service, record, noted, lapsed
                )
            except AgentError as error:
                raise lost(node, error) from None

        self._reserved[record].update(allocation.nodes)
        return all(together({*allocation.nodes, *(each.node for each in fence)}, on))

    def unreserve(self, record: str, keep: Collection[str]) -> None:
        """A node that does not answer is not waited for. What it holds runs out with the lease."""

        def on(node: Node) -> None:
            if node.connected:
                forget = node.remote(shared_leases.unreserve, timeout=10, resend=False)
                forget(lease_path(node), self._run, record)

        attempts(self._fleet.nodes(self._reserved[record].difference(keep)), on)
        self._reserved[record].intersection_update(keep)

    def _in_order(self, names: Iterable[str]) -> list[Node]:
        """Nodes with one path are told apart by name, which holds within one cluster file."""
        return sorted(self._fleet.nodes(names), key=lambda node: (lease_path(node), node.name))

    def _claim(self, node: Node, names: list[str], queue: Report | None = None) -> None:
        """With a `queue` it waits for a run that is at work, and otherwise refuses."""
        claim = functools.partial(
            node.remote(shared_leases.claim), lease_path(node), names, self.holder.model_dump()
        )
        dead: list[str] = []
        told = None
        while obstacle := claim(dead):
            other, name = Holder.of(obstacle["holding"]), obstacle["name"]
            if other.is_dead:
                dead.append(other.run or str(other.generation))
                continue
            if other.connected and not (queue and name):
                raise busy(node.name, other, _locked_thing(name, names))
            if queue and told != (name, other.run):
                queue(Progress(f"waiting for {other}, which has the {name or 'lease'} of {node.name}"))
                told = name, other.run
            node.pause(0.25)

    def _let_go(self, nodes: Sequence[Node], locks: Mapping[str, Sequence[str]]) -> None:
        def on(node: Node) -> None:
            if node.connected:
                release = node.remote(shared_leases.release, timeout=10, resend=False)
                release(lease_path(node), self._run, list(locks[node.name]) if locks else None)

        attempts(nodes, on)
