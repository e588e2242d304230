"""The nodes that a run has locked, and the records on them."""

from __future__ import annotations

import dataclasses
import time
from collections.abc import Callable, Iterable, Sequence

from preheat.errors import LeaseLost, NodeUnreachable, PreheatError, Refused
from preheat.nodes.fleet import Fleet, attempts
from preheat.nodes.node import Node
from preheat.nodes.runtime import runtime_of
from preheat.nodes.units import Unit
from preheat.progress import Progress, Report
from preheat.state import ledger
from preheat.state.api_key import with_keys
from preheat.state.copies import Copies
from preheat.state.lease import Lease, busy
from preheat.state.records import ServiceState
from preheat.state.survey import Survey, accounts_for, require_reachable, survey

Choose = Callable[[Survey], Sequence[str]]


class Hold:
    """It knows where things are, and decides nothing. `rollout.Switch` is the one caller of `save`."""

    def __init__(self, fleet: Fleet, service: str, doing: str, report: Report) -> None:
        self.fleet = fleet
        self.service = service
        self._surveyed = Survey({}, (), {}, {})
        self._wanted: tuple[str, ...] = ()
        self._report = report
        self._lease = Lease(fleet, f"{doing} {service}".strip(), service)
        self._copies = Copies(fleet)
        self._lost: dict[str, PreheatError] = {}
        self._last_seq = 0

    @property
    def surveyed(self) -> Survey:
        """Its ranks are as they were at the last look. Its records are as they were last written."""
        return self._surveyed

    @property
    def wanted(self) -> tuple[str, ...]:
        return self._wanted

    def take(self, choose: Choose) -> None:
        """Lock the nodes that `choose` wants, and every other that a change to them may have to touch."""
        self._surveyed = survey(self.fleet, about=self.service or None)
        for name, holder in self._surveyed.leases.items():
            if holder.connected and holder.service == self.service:
                raise busy(name, holder)
        while missing := self._still_to_lock(choose):
            self._lease.take(missing)
            self.look_again()
        for name in sorted(self._reach()):
            if trouble := self._surveyed.trouble_with(name):
                self._warn(f"going on without {name}, whose ranks cannot be stopped: {trouble.message}")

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
        if trouble := self.trouble_with(name):
            raise trouble
        self._lease.check(self.fleet.node(name))
        return self.fleet.node(name)

    def trouble_with(self, name: str) -> PreheatError | None:
        """Why this run cannot change the node, if it cannot."""
        if name in self._lease.names:
            return self._lost.get(name)
        holder = self._surveyed.leases.get(name)
        unheld = busy(name, holder) if holder else NodeUnreachable("this run does not hold it", node=name)
        return self._surveyed.trouble_with(name) or unheld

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
        return self._surveyed.state(self.service if service is None else service)

    def save(self, state: ServiceState, *, essential: bool = True) -> bool:
        """Returns whether it was written, and only then is it what `state` gives.

        A full disk must not keep a service down, so a write on the way back is not `essential`.
        """
        # By the clock, so that a node which was down while the service moved cannot return with more. A write
        # that seemed to fail may have landed, so its number is not used again.
        self._last_seq = max(
            self.state(state.service).seq + 1, self._last_seq + 1, time.time_ns() // 1_000_000
        )
        state = state.changed(seq=self._last_seq)
        try:
            errors = self._write(state)
        except PreheatError as error:
            if essential or isinstance(error, LeaseLost):
                raise
            self._warn(f"the record of {state.service} was not written: {error}")
            return False
        for failure in errors:
            self._warn(f"the record of {state.service} was not written: {failure}")
        states = {**self._surveyed.states, state.service: state}
        self._surveyed = dataclasses.replace(self._surveyed, states=states)
        return True

    def neighbours(self) -> list[str]:
        """This service, and each other that has something on the nodes it wants."""
        wanted = set(self._wanted)
        others = [name for name in self._surveyed.services if wanted & self._footprint(name)]
        return list(dict.fromkeys([self.service, *others]))

    def look_again(self) -> None:
        """What was read before the lock was taken may be out of date."""
        old = self._surveyed
        answered = [name for name in old.views if name not in old.unreachable]
        new = survey(
            self.fleet, answered, about=self.service or None, needed=self._lease.names, earlier=old.views
        )
        require_reachable(new, self._lease.names)
        leases = {name: holder for name, holder in new.leases.items() if name not in self._lease.names}
        self._surveyed = dataclasses.replace(new, leases=leases)
        self._learn_keys()

    def _learn_keys(self) -> None:
        others = [each for name in self.neighbours() for each in (name, *self.state(name).to_restore)]
        self._surveyed = with_keys(self.fleet, self._surveyed, self.service, others)

    def _write(self, state: ServiceState) -> list[PreheatError]:
        nodes = self.nodes
        for outcome in attempts(nodes, self._lease.check):
            if isinstance(outcome, LeaseLost):
                raise outcome
        if self._lost and not nodes:
            raise next(iter(self._lost.values()))
        errors = ledger.write_document(nodes, state.service, ledger.STATE, state.model_dump_json())
        surveyed = self._surveyed
        others = [name for name in surveyed.views if name not in (*self._lease.names, *surveyed.unread)]
        if not self._copies.write(state, others) and not nodes:
            raise PreheatError("no node took it")
        return errors

    def _still_to_lock(self, choose: Choose) -> set[str]:
        """A node that was only slow is waited for, once the run turns out to need it."""
        late = {name for name, view in self._surveyed.views.items() if view.late}
        try:
            self._surveyed.sound(self.service)
            self._wanted = tuple(choose(self._surveyed))
            require_reachable(self._surveyed, self._wanted)
        except Refused:
            if not late:
                raise
        else:
            late &= self._reach()
        if not late:
            out = [name for name in self._reach() if self._surveyed.trouble_with(name)]
            return self._reach() - {*out, *self._lease.names}
        self._surveyed = survey(self.fleet, late, earlier=self._surveyed.views)
        return self._still_to_lock(choose)

    def _footprint(self, service: str) -> set[str]:
        state = self.state(service)
        releases = [state.serving, state.pending, *(self.state(name).current for name in state.to_restore)]
        planned = {name for release in releases if release for name in release.plan.nodes}
        units = self._surveyed.units_of(service)
        own = {unit.node for unit in units if not state.releases or accounts_for(state, unit)}
        # A leftover on a node where another run is at work can wait.
        return planned | (own - set(self._surveyed.leases))

    def _reach(self) -> set[str]:
        state = self.state()
        last = {*state.nodes, *state.unstopped} - set(self._surveyed.leases) - set(self._surveyed.unreachable)
        last &= set(self.fleet.cluster.node_names)
        return set(self._wanted).union(last, *map(self._footprint, self.neighbours()))

    def _warn(self, message: str) -> None:
        self._report(Progress(message, warning=True))
