"""The nodes that a run has locked, and the records on them."""

from __future__ import annotations

import dataclasses
import time
from collections.abc import Callable, Iterable, Sequence

from preheat.errors import LeaseLost, NodeUnreachable, PreheatError
from preheat.nodes.fleet import Fleet, attempts
from preheat.nodes.node import Node
from preheat.nodes.runtime import runtime_of
from preheat.nodes.units import Unit
from preheat.progress import Progress, Report
from preheat.state import ledger
from preheat.state.lease import Lease, busy, whoami
from preheat.state.records import Event, Release, ServiceState
from preheat.state.release_secrets import hide_secrets
from preheat.state.survey import Survey, require_reachable, survey


class Hold:
    def __init__(self, fleet: Fleet, service: str, doing: str, report: Report) -> None:
        self.fleet = fleet
        self.service = service
        self.seen = Survey({}, (), {}, {})
        self.wanted: tuple[str, ...] = ()
        self.broken: set[str] = set()
        """The ids of releases that have failed a probe in this run."""
        self.switching = False
        """Whether this run has begun, adopted or undone a switch of its service."""
        self.outage_known = True
        """False when what an interrupted run started has come up unobserved."""
        self._report = report
        self._lease = Lease(fleet, f"{doing} {service}".strip(), service)
        self._lost: dict[str, PreheatError] = {}

    def take(self, choose: Callable[[Survey], Sequence[str]]) -> None:
        """Lock the nodes that `choose` wants, and every other that a change to them may have to touch."""
        self.seen = survey(self.fleet)
        for name, holder in self.seen.leases.items():
            if holder.connected and holder.service == self.service:
                raise busy(name, holder)
        while True:
            self.wanted = tuple(choose(self.seen))
            require_reachable(self.seen, self.wanted)
            missing = self._reach() - set(self.seen.unreachable) - set(self._lease.names)
            if not missing:
                break
            self._lease.take(missing)
            self.look_again()
        for state in self.seen.states.values():
            hide_secrets(state, self.fleet.secrets)
        for name in sorted(self._reach() & set(self.seen.unreachable)):
            self._warn(
                f"going on without {name}, whose ranks cannot be stopped: {self.seen.unreachable[name]}"
            )

    def release(self) -> None:
        self._lease.release()

    def resume(self) -> None:
        """Cut off the work in flight, and go on with new connections."""
        self.fleet.restart()
        self._lost.clear()
        nodes = self.nodes
        for node, outcome in zip(nodes, attempts(nodes, self._lease.check), strict=True):
            if isinstance(outcome, LeaseLost):
                raise outcome
            if outcome:
                self._lost[node.name] = outcome

    @property
    def nodes(self) -> list[Node]:
        return self.fleet.nodes(name for name in self._lease.names if name not in self._lost)

    @property
    def whole(self) -> bool:
        """Whether every locked node still answers."""
        return not self._lost

    def node(self, name: str) -> Node:
        """The node, once it is sure that this run may still change it."""
        if name in self._lost:
            raise self._lost[name]
        if name not in self._lease.names:
            raise self.seen.unreachable.get(name) or NodeUnreachable("it is not in the cluster", node=name)
        self._lease.check(self.fleet.node(name))
        return self.fleet.node(name)

    def units(self, services: Iterable[str]) -> list[Unit]:
        """As they are now."""
        nodes, wanted = self.nodes, set(services)
        found = []
        listings = attempts(nodes, lambda node: runtime_of(node, self.fleet.cluster.runtime).units())
        for node, listing in zip(nodes, listings, strict=True):
            self.fleet.node(node.name).pause(0)
            if isinstance(listing, LeaseLost):
                raise listing
            if isinstance(listing, PreheatError):
                self._lost[node.name] = listing
                self._warn(f"going on without {node.name}: {listing.message}")
            else:
                found += [unit for unit in listing if unit.service in wanted]
        return found

    def state(self, service: str | None = None) -> ServiceState:
        return self.seen.state(self.service if service is None else service)

    def save(self, state: ServiceState, *, essential: bool = True) -> None:
        """A full disk must not keep a service down, so a write on the way back is not `essential`."""
        # By the clock, so that a node which was down while the service moved cannot return with more.
        state = state.changed(seq=max(self.state(state.service).seq + 1, time.time_ns() // 1_000_000))
        self.seen.states[state.service] = state
        nodes = self.nodes
        for outcome in attempts(nodes, self._lease.check):
            if isinstance(outcome, LeaseLost):
                raise outcome
        try:
            errors = ledger.write_document(nodes, state.service, ledger.STATE, state.model_dump_json())
        except PreheatError as error:
            if essential:
                raise
            errors = [error]
        for failure in errors:
            self._warn(f"the record of {state.service} was not written: {failure}")

    def event(
        self, outcome: str, release: Release | None, message: str | None = None, downtime: float | None = None
    ) -> Event:
        return Event(
            at=time.time(),
            outcome=outcome,
            by=whoami(),
            release=release.id if release else None,
            image_digest=release.image_digest if release else None,
            downtime_s=downtime,
            message=message and self.fleet.secrets.scrub(message)[:1000],
        )

    def neighbours(self) -> list[str]:
        """This service, and each other that has something on the nodes it wants."""
        wanted = set(self.wanted)
        others = [name for name in self.seen.services if wanted & self._footprint(name)]
        return list(dict.fromkeys([self.service, *others]))

    def _footprint(self, service: str) -> set[str]:
        state = self.state(service)
        releases = [state.serving]
        if state.journal:
            releases += [state.journal.target, *(self.state(name).current for name in state.journal.restore)]
        planned = {name for release in releases if release for name in release.plan.nodes}
        return planned | {unit.node for unit in self.seen.units_of(service)}

    def _reach(self) -> set[str]:
        current = self.state().current
        last = set(current.plan.nodes) - set(self.seen.leases) if current else set()
        touched = set(self.wanted).union(last, *map(self._footprint, self.neighbours()))
        return touched & set(self.fleet.cluster.node_names)

    def look_again(self) -> None:
        """What was read before the lock was taken may be out of date."""
        old, locked = self.seen, self._lease.names
        new = survey(self.fleet, locked)
        require_reachable(new, locked)
        newer = {name: state for name, state in new.states.items() if state.seq >= old.state(name).seq}
        self.seen = dataclasses.replace(
            old,
            states=old.states | newer,
            units=(*new.units, *(unit for unit in old.units if unit.node not in locked)),
            leases={name: holder for name, holder in old.leases.items() if name not in locked},
        )

    def _warn(self, message: str) -> None:
        self._report(Progress(message, warning=True))
