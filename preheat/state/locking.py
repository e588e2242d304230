"""Taking a run's leases, and looking at the cluster as the run that holds them."""

from __future__ import annotations

import contextlib
import dataclasses
import time
from collections.abc import Callable, Iterable, Sequence

from preheat.agent.store.shared_leases import ALLOCATIONS
from preheat.errors import PreheatError, Refused
from preheat.nodes.fleet import Fleet
from preheat.planning.allocation import Allocation, clashes, machine_of
from preheat.progress import Progress, Report
from preheat.state.api_key import with_keys
from preheat.state.footprint import Want, reach, records_at_stake, services_at_stake
from preheat.state.lease import Holder, Lease, busy
from preheat.state.ledger import LaterFormat
from preheat.state.records import ServiceState
from preheat.state.replicas import replicas_of
from preheat.state.shared_lease import ServiceLease, SharedLease, reservations
from preheat.state.survey import Survey, require_reachable, survey

Choose = Callable[[Survey], Sequence[str] | Allocation]

# How long the earlier of two runs on one service waits for the later to give way.
_GIVE_WAY_S = 10.0
_MENDING = ("start", "heal", "stop", "tidy", "remove")


class Locks:
    """What the holds of one run have in common."""

    def __init__(self, fleet: Fleet, service: str, doing: str, report: Report) -> None:
        self.fleet, self.service, self.report = fleet, service, report
        said = f"{doing} {service}".strip()
        self.lease: Lease | SharedLease = (
            SharedLease(fleet, said, service, mends=doing in _MENDING)
            if fleet.cluster.share_nodes
            else Lease(fleet, said, service)
        )
        self.discards = doing == "remove"
        """The run throws the records away, so one that is damaged does not stop it."""
        self.lost: dict[str, PreheatError] = {}
        self.written: dict[str, ServiceState] = {}

    def lose(self, node: str, error: PreheatError) -> None:
        if node not in self.lost:
            self.warn(f"going on without {node}: {error.message}")
        self.lost[node] = error

    def warn(self, message: str) -> None:
        self.report(Progress(message, warning=True))


class Locking:
    """For one record of the run's service."""

    def __init__(self, locks: Locks, record: str) -> None:
        self._locks, self._fleet, self._lease = locks, locks.fleet, locks.lease
        self._cluster = locks.fleet.cluster
        self._surveyed = Survey({}, (), {}, {})
        self.want = Want(record)

    @property
    def surveyed(self) -> Survey:
        """With the records that the run has written since, which may be on no node that still answers."""
        old = self._surveyed
        if newer := {n: each for n, each in list(self._locks.written.items()) if each.seq > old.state(n).seq}:
            self._surveyed = old.with_records(newer)
        return self._surveyed

    def take(self, choose: Choose) -> None:
        """If it is refused, what the record had stands."""
        before, self.want = self.want, dataclasses.replace(self.want, displaced=())
        self.look_afresh()
        for name, holder in self.surveyed.leases.items():
            if holder.connected and holder.service == self._locks.service:
                raise busy(name, holder)
        self._refuse_rivals(self._rivals({self._locks.service}))
        try:
            self._lock(choose)
        except Refused:
            self.want = before
            raise
        for name in sorted(self._reach() - set(self._locks.lost)):
            if trouble := self.surveyed.trouble_with(name):
                self._locks.warn(f"going on without {name}, whose ranks cannot be stopped: {trouble.message}")

    def displace(self, records: Iterable[str]) -> None:
        self.want = dataclasses.replace(self.want, displaced=(*self.want.displaced, *records))
        while self._lock_reach() or self._outlast_rivals():
            pass

    def look_afresh(self) -> None:
        """At every node, even those that did not answer before."""
        held = set(self._lease.names) - set(self._locks.lost)
        self._see(survey(self._fleet, about=self.want.record or None, needed=held))
        for name in self._lease.names:
            if name not in self._surveyed.unreachable:
                self._locks.lost.pop(name, None)
        if held:
            self._learn_keys()

    def look_again(self) -> None:
        old, about = self._surveyed, self.want.record or None
        answered = [name for name in old.views if name not in old.unreachable]
        new = survey(self._fleet, answered, about=about, needed=self._lease.names, earlier=old.views)
        require_reachable(new, [name for name in self._lease.names if name in self.want.nodes])
        self._see(new)
        self._learn_keys()

    def _see(self, found: Survey) -> None:
        """Another run's reservations for this service will be refused or fenced off, so they take no room."""
        ours = {name: view.holder for name, view in found.views.items() if self._is_ours(view.holder)}
        others = [each for each in found.service_leases if each.live and not self._is_ours(each.holder)]
        self._surveyed = dataclasses.replace(
            found,
            leases={name: holder for name, holder in found.leases.items() if name not in ours},
            holders={each.service: each.holder for each in others},
            reserved=reservations(each for each in others if each.service != self._locks.service),
        )
        for name in self._lease.names:
            if error := found.unreachable.get(name):
                self._locks.lose(name, error)

    def _is_ours(self, holder: Holder | None) -> bool:
        return holder is not None and holder.run == self._lease.holder.run

    def _learn_keys(self) -> None:
        replicas = replicas_of(self.surveyed, self._locks.service)
        others = [*records_at_stake(self._cluster, self.surveyed, self.want), *replicas]
        self._surveyed = with_keys(self._fleet, self.surveyed, self.want.record, others, self._locks.service)

    def _lock(self, choose: Choose) -> None:
        """The choice is made again whenever more has been locked, until it stands."""
        self._choose(choose)
        queued: set[str] = set()
        while True:
            queued |= self._allocating()
            with self._turn_at(queued):
                settled = self._settle(choose, queued)
            if settled and not self._outlast_rivals():
                break
            self._choose(choose)
        self._learn_keys()

    def _settle(self, choose: Choose, queued: set[str]) -> bool:
        if queued:
            self.look_again()
            self._choose(choose)
        while self._allocating() <= queued:
            if not self._lock_reach():
                return self._reserve()
            self._choose(choose)
        return False

    def _choose(self, choose: Choose) -> None:
        """A node that was only slow is waited for, once the run turns out to need it."""
        late = {name for name, view in self.surveyed.views.items() if view.late}
        try:
            damage = self.surveyed.damage_to(self.want.record)
            if damage and (isinstance(damage, LaterFormat) or not self._locks.discards):
                raise damage
            self.want = self.want.given(choose(self.surveyed))
            require_reachable(self.surveyed, self.want.nodes)
        except Refused:
            if not late:
                raise
        else:
            late &= self._reach()
        if late:
            self._see(survey(self._fleet, late, earlier=self.surveyed.views))
            self._choose(choose)

    def _reach(self) -> set[str]:
        return reach(self._cluster, self.surveyed, self.want)

    def _services(self) -> set[str]:
        return {self._locks.service, *services_at_stake(self._cluster, self.surveyed, self.want)}

    def _lock_reach(self) -> bool:
        """Whether there was more to lock. What was read before that may be out of date."""
        lease, surveyed = self._lease, self.surveyed
        if isinstance(lease, SharedLease):
            services = self._services()
            # A run on one of these that has gone quiet is fenced off, wherever it was.
            quiet = [each for each in self._others_on(services) if not each.holder.connected]
            nodes = self._reach() | {each.node for each in quiet}
            missing = lease.lacking((name for name in nodes if not surveyed.trouble_with(name)), services)
            lease.take(missing, services)
        else:
            missing = {name for name in self._reach() if not surveyed.trouble_with(name)} - set(lease.names)
            lease.take(missing)
        if missing:
            self.look_again()
        return bool(missing)

    def _allocating(self) -> set[str]:
        """The nodes whose allocations it must lock: nodes on one machine share its ports."""
        if not (self.want.allocation and isinstance(self._lease, SharedLease)):
            return set()
        machines = {machine_of(self._cluster, name) for name in self.want.nodes}
        answering = (name for name in self._cluster.node_names if not self.surveyed.trouble_with(name))
        return {name for name in answering if machine_of(self._cluster, name) in machines}

    def _turn_at(self, nodes: set[str]) -> contextlib.AbstractContextManager[None]:
        if not isinstance(self._lease, SharedLease):
            return contextlib.nullcontext()
        answering = (name for name in nodes if not self.surveyed.trouble_with(name))
        return self._lease.turn(dict.fromkeys(answering, (ALLOCATIONS,)), self._locks.report)

    def _reserve(self) -> bool:
        lease, want = self._lease, self.want
        if not isinstance(lease, SharedLease):
            return True
        if want.allocation:
            clashing = self._clashing(want.allocation)
            for each in (each for each in clashing if each.live):
                raise busy(each.node, each.holder, f"what {want.record} needs")
            if not lease.reserve(want.record, want.allocation, clashing):
                return False
        lease.unreserve(want.record, keep=want.nodes if want.allocation else ())
        return True

    def _clashing(self, allocation: Allocation) -> list[ServiceLease]:
        """Nobody counted a lapsed lease's part of a GPU, so that clashes too."""

        def clash(lease: ServiceLease) -> bool:
            theirs = Allocation(shares=tuple(each.share for each in lease.reserved.values()))
            near = any(ours.common_gpus(share) for ours in allocation.shares for share in theirs.shares)
            return clashes(allocation, theirs, self._cluster) or (near and not lease.live)

        return [
            each for each in self.surveyed.service_leases if not self._is_ours(each.holder) and clash(each)
        ]

    def _others_on(self, services: set[str]) -> list[ServiceLease]:
        leases = self.surveyed.service_leases
        return [each for each in leases if each.service in services and not self._is_ours(each.holder)]

    def _rivals(self, services: set[str]) -> list[ServiceLease]:
        return [each for each in self._others_on(services) if each.live and each.holder.connected]

    def _refuse_rivals(self, rivals: Sequence[ServiceLease]) -> None:
        for rival in rivals:
            raise busy(rival.node, rival.holder, rival.service or "the node")

    def _outlast_rivals(self) -> bool:
        """Two runs may lock one service on different nodes at once. Returns whether it had to wait."""
        ours, give_up_at, waited = self._lease.holder, time.monotonic() + _GIVE_WAY_S, False
        while rivals := self._rivals(self._services()):
            earlier = [
                each for each in rivals if (each.holder.since, each.holder.run) < (ours.since, ours.run)
            ]
            self._refuse_rivals(rivals if time.monotonic() > give_up_at else earlier)
            self._fleet.node(rivals[0].node).pause(0.25)
            self.look_again()
            waited = True
        return waited
