"""The nodes that a run has locked, and the records on them."""

from __future__ import annotations

import contextlib
import copy
import time
from collections.abc import Iterable

from preheat.errors import LeaseLost, NodeUnreachable, PreheatError
from preheat.nodes.fleet import Fleet, attempts
from preheat.nodes.node import Node
from preheat.nodes.runtime import runtime_of
from preheat.nodes.units import Unit
from preheat.planning.allocation import Allocation, allocation_of
from preheat.planning.plan import Plan
from preheat.progress import Progress, Report
from preheat.state import ledger
from preheat.state.copies import Copies
from preheat.state.footprint import neighbours
from preheat.state.lease import busy
from preheat.state.locking import Choose, Locking, Locks
from preheat.state.records import ServiceState
from preheat.state.shared_lease import SharedLease
from preheat.state.survey import Survey

__all__ = ["Choose", "Hold"]


class Hold:
    """It knows where things are, and decides nothing. `rollout.Switch` is the one caller of `save`."""

    def __init__(self, fleet: Fleet, service: str, doing: str, report: Report) -> None:
        self.fleet = fleet
        self.service = service
        self._report = report
        self._locks = Locks(fleet, service, doing, report)
        self._lease, self._lost = self._locks.lease, self._locks.lost
        self._locking = Locking(self._locks, service)
        self._copies = Copies(fleet)
        self._last_seq = 0

    @property
    def surveyed(self) -> Survey:
        """Its ranks are as they were at the last look. Its records are as they were last written."""
        return self._locking.surveyed

    @property
    def wanted(self) -> tuple[str, ...]:
        return self._locking.want.nodes

    @property
    def allocation(self) -> Allocation | None:
        """None if the last `take` chose only nodes."""
        return self._locking.want.allocation

    def take(self, choose: Choose) -> None:
        """Lock the nodes that `choose` wants, and every other that a change to them may have to touch.

        An allocation is reserved as well, in place of the record's last. Nodes that are locked stay so.
        """
        self._locking.take(choose)

    def displace(self, records: Iterable[str]) -> None:
        """Lock these too, until the next `take`. Parts of a GPU do not clash, yet one may have to leave."""
        self._locking.displace(records)

    def replica(self, name: str) -> Hold:
        """A hold of another record of the service, under the same lease. Only the first is released."""
        other = copy.copy(self)
        other.service, other._locking = name, Locking(self._locks, name)
        other._locking.look_afresh()
        return other

    def booting(self, plan: Plan, report: Report) -> contextlib.AbstractContextManager[None]:
        """An engine measures free memory while it boots, so those that share a GPU boot one at a time."""
        if not isinstance(self._lease, SharedLease):
            return contextlib.nullcontext()
        turns = {
            share.node: [f"turn to boot on GPU {index}" for index in share.gpus]
            for share in allocation_of(plan).shares
            if share.gpu_memory_gb and share.gpus and not self.trouble_with(share.node)
        }
        return self._lease.turn(turns, report)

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
    def has_locked(self) -> bool:
        """Any node at all, whether or not it still answers."""
        return bool(self._lease.names)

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
        holder = self.surveyed.leases.get(name)
        unheld = busy(name, holder) if holder else NodeUnreachable("this run does not hold it", node=name)
        return self.surveyed.trouble_with(name) or unheld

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
                self._locks.lose(node.name, listing)
            else:
                found += [unit for unit in listing if unit.service in wanted]
        return found

    def state(self, service: str | None = None) -> ServiceState:
        return self.surveyed.state(self.service if service is None else service)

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
        self._locks.written[state.service] = state
        return True

    def neighbours(self) -> list[str]:
        """This record, and each other that has something on its nodes or, if they are shared, clashes."""
        return neighbours(self.fleet.cluster, self.surveyed, self._locking.want)

    def look_again(self) -> None:
        """What was read before the lock was taken may be out of date."""
        self._locking.look_again()

    def _write(self, state: ServiceState) -> list[PreheatError]:
        nodes = self.nodes
        for outcome in attempts(nodes, self._lease.check):
            if isinstance(outcome, LeaseLost):
                raise outcome
        if self._lost and not nodes:
            raise next(iter(self._lost.values()))
        errors = ledger.write_document(nodes, state.service, ledger.STATE, state.model_dump_json())
        surveyed = self.surveyed
        others = [name for name in surveyed.views if name not in (*self._lease.names, *surveyed.unread)]
        if not self._copies.write(state, others) and not nodes:
            raise PreheatError("no node took it")
        return errors

    def _warn(self, message: str) -> None:
        self._report(Progress(message, warning=True))
