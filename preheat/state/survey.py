"""What is on a cluster now, put together from what each node says: records, ranks and leases."""

from __future__ import annotations

import contextlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, wait
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any

from preheat.errors import InputError, NodeUnreachable, PreheatError, Refused
from preheat.nodes.fleet import Fleet
from preheat.nodes.units import Unit
from preheat.planning.allocation import Allocation
from preheat.planning.names import slug
from preheat.planning.plan import RankSpec
from preheat.state.drains import DrainMark, latest_marks
from preheat.state.lease import Holder
from preheat.state.ledger import DamagedRecord, damage_of, newest
from preheat.state.merging import with_displaced_stopped
from preheat.state.node_view import NodeView, Query
from preheat.state.records import Release, ServiceState
from preheat.state.renames import Machines, under_present_names
from preheat.state.shared_lease import ServiceLease, reservations

# How long a node that the service does not use is waited for. Its records may be the newest, so they get
# as long as SSH takes to give up. Its ranks matter little.
_RECORDS_S = 20.0
_RANKS_S = 2.0
# The same for every node's ranks, when it is not known which nodes matter.
_ANY_RANKS_S = 10.0

_silent: ContextVar[frozenset[str]] = ContextVar("silent", default=frozenset())


@dataclass(frozen=True)
class Survey:
    states: dict[str, ServiceState]
    units: tuple[Unit, ...]
    leases: dict[str, Holder]
    """By node: the leases of whole nodes."""
    unreachable: dict[str, PreheatError]
    damaged: dict[str, DamagedRecord] = field(default_factory=dict)
    """By the service's slug. Such a service has no state, and the others are not affected."""
    views: Mapping[str, NodeView] = field(default_factory=dict)
    cluster_nodes: tuple[str, ...] = ()
    holders: dict[str, Holder] = field(default_factory=dict)
    """By service: the leases on shared nodes."""
    reserved: dict[str, Allocation] = field(default_factory=dict)
    """By record: what the runs that hold those have reserved."""
    removed: dict[str, ServiceState] = field(default_factory=dict)
    """What is left of the records that were removed. They are not among `states`."""
    marks: Mapping[str, DrainMark] = field(default_factory=dict)
    """By node: its last drain or resume."""

    @classmethod
    def of(cls, cluster_nodes: Sequence[str], views: Mapping[str, NodeView]) -> Survey:
        units = tuple(unit for view in views.values() for unit in view.units)
        leases = {name: view.holder for name, view in views.items() if view.holder}
        unreachable = {name: view.error for name, view in views.items() if view.error}
        bare = cls({}, units, leases, unreachable, {}, views, tuple(cluster_nodes))
        machines = Machines(bare.node_ids, units, bare.unread)
        states, damaged = {}, {}
        for folder, copies in _copies(views, machines).items():
            try:
                state = under_present_names(newest(copies), machines)
                _refuse_if_outdated(state, copies, units)
                states[state.service] = state
            except DamagedRecord as error:
                damaged[folder] = error
        shared = [each for view in views.values() for each in view.service_leases if each.live]
        return replace(
            bare.with_records(with_displaced_stopped(states)),
            damaged=damaged,
            holders={each.service: each.holder for each in shared},
            reserved=reservations(shared),
            marks=_marks(views, machines, cluster_nodes),
        )

    def with_records(self, newer: Mapping[str, ServiceState]) -> Survey:
        every = {**self.states, **self.removed, **newer}
        return replace(
            self,
            states={name: state for name, state in every.items() if not state.is_removed},
            removed={name: state for name, state in every.items() if state.is_removed},
        )

    @property
    def drained(self) -> dict[str, DrainMark]:
        """By node, whether or not it answers."""
        return {name: mark for name, mark in self.marks.items() if mark.drained}

    def drained_among(self, nodes: Iterable[str]) -> list[str]:
        return [name for name in nodes if name in self.drained]

    @property
    def vacated(self) -> set[str]:
        """The drained nodes that no record wants. They may well be switched off."""
        wanted = (each for state in self.states.values() for each in (state.serving, state.pending) if each)
        return self.drained.keys() - {node for release in wanted for node in release.plan.nodes}

    @property
    def service_leases(self) -> list[ServiceLease]:
        """One for each node of each, even if it has lapsed."""
        return [each for view in self.views.values() for each in view.service_leases]

    def holder_of(self, service: str) -> Holder | None:
        """The run that is at work on a service, under either kind of lease."""
        whole = (holder for holder in self.leases.values() if holder.service == service)
        return self.holders.get(service) or next(whole, None)

    @property
    def services(self) -> list[str]:
        named = {*self.states, *(unit.service for unit in self.units)}
        return sorted({*named, *(self.damaged.keys() - set(map(slug, named)))})

    @property
    def serving_nodes(self) -> set[str]:
        return {unit.node for unit in self.units if unit.running}

    @property
    def node_ids(self) -> dict[str, str]:
        return {
            name: view.stored.node_id
            for name, view in self.views.items()
            if view.stored and view.stored.node_id
        }

    @property
    def unread(self) -> list[str]:
        """The nodes whose records could not be read."""
        return [name for name, view in self.views.items() if not view.stored]

    def trouble_with(self, node: str) -> PreheatError | None:
        if self.cluster_nodes and node not in self.cluster_nodes:
            hint = "Put it back in the cluster file, under any name."
            return NodeUnreachable("it is not in the cluster file", node=node, hint=hint)
        return self.unreachable.get(node)

    def damage_to(self, service: str) -> DamagedRecord | None:
        return self.damaged.get(slug(service)) or self.damaged.get(service)

    def state(self, service: str) -> ServiceState:
        """An empty one, for a service that has no record that can be read."""
        return self.states.get(service) or self.removed.get(service) or ServiceState(service=service)

    def sound(self, service: str) -> ServiceState:
        """For a run that will act on the record, and so must not take a damaged one for none."""
        if damage := self.damage_to(service):
            raise damage
        return self.state(service)

    def known(self, service: str) -> ServiceState:
        if service in self.services or self.damage_to(service):
            return self.sound(service)
        if service in self.removed:
            said = f"the cluster has no service named {service}: it was {self.removed[service].removal}"
            raise InputError(said, hint="To have it again, deploy its recipe.")
        if self.unreachable.keys() - self.drained.keys() and not self.services:
            raise next(iter(self.unreachable.values()))
        names = [name for name in self.services if not any(r.replica_of for r in self.state(name).releases)]
        there = f"Its services: {', '.join(names)}." if names else "Nothing is deployed on it."
        silent = f" These nodes did not answer: {', '.join(self.unreachable)}." if self.unreachable else ""
        raise InputError(f"the cluster has no service named {service}", hint=there + silent)

    def may_be_stale(self, service: str) -> bool:
        """Each write goes to every node that answers. A newer one may have reached only those that do not."""
        own = set(self.state(service).nodes) & set(self.unread)
        silent, expected = (set(names) - self.drained.keys() for names in (self.unread, self.views))
        return bool(own) or 2 * len(silent) >= max(len(expected), 1)

    def copies_of(self, service: str) -> dict[str, list[ServiceState]]:
        """As they are stored, for each node that answered."""
        return {
            name: [
                copy for copy in view.stored.copies.get(slug(service), ()) if isinstance(copy, ServiceState)
            ]
            for name, view in self.views.items()
            if view.stored
        }

    def units_of(self, service: str) -> list[Unit]:
        return [unit for unit in self.units if unit.service == service]

    def rank_of(self, unit: Unit) -> RankSpec | None:
        """None when no release in its service's record launched it."""
        plans = (release.plan for release in self.state(unit.service).releases)
        ranks = (rank for plan in plans if plan.fingerprint == unit.fingerprint for rank in plan.ranks)
        return next((rank for rank in ranks if rank.label == unit.label), None)

    def runs(self, release: Release) -> bool:
        return all_running(release, self.units)


@contextlib.contextmanager
def known_to_be_silent(nodes: Iterable[str]) -> Iterator[None]:
    """They have just been waited for in vain. Inside, a survey about a service elsewhere does not."""
    token = _silent.set(frozenset(nodes))
    try:
        yield
    finally:
        _silent.reset(token)


def survey(
    fleet: Fleet,
    names: Iterable[str] | None = None,
    *,
    about: str | None = None,
    needed: Iterable[str] = (),
    hurried: bool = False,
    earlier: Mapping[str, NodeView] | None = None,
) -> Survey:
    """`about` a service, it waits in full only for that one's nodes and the `needed` ones.

    If `hurried`, it waits in full for no Docker. `earlier` stands for the nodes that are not asked.
    A node that a drain has emptied is waited for only if it is named or needed.
    """
    queries = {node.name: Query(node, fleet.cluster) for node in fleet.nodes(names)}

    def so_far() -> Survey:
        views = {**(earlier or {}), **{name: query.view() for name, query in queries.items()}}
        return Survey.of(fleet.cluster.node_names, views)

    def halves(asked: Mapping[str, Query]) -> tuple[list[Future[Any]], list[Future[Any]]]:
        return [each.records for each in asked.values()], [each.ranks for each in asked.values()]

    records, ranks = halves(queries)
    if not wait([*records, *ranks], _RANKS_S).not_done:
        return so_far()
    needed = set(needed)
    unwanted = _not_worth_a_wait(so_far(), about) - needed if names is None else ()
    awaited = {name: query for name, query in queries.items() if name not in unwanted}
    records, ranks = halves(awaited)
    if about is None and not hurried:
        wait([*records, *ranks])
    else:
        wait(records, _RECORDS_S)
        own = [awaited[name] for name in (*so_far().state(about or "").nodes, *needed) if name in awaited]
        wait([each.records for each in own] or records)
        wait([each.ranks for each in own])
        wait(ranks, _RANKS_S if own else _ANY_RANKS_S)
    return so_far()


def _not_worth_a_wait(surveyed: Survey, about: str | None) -> set[str]:
    own = surveyed.state(about or "").nodes
    return surveyed.vacated | (_silent.get().difference(own) if own else set())


def all_running(release: Release, units: Iterable[Unit]) -> bool:
    plan = release.plan
    up = {
        (unit.node, unit.label)
        for unit in units
        if unit.running and (unit.service, unit.fingerprint) == (plan.service, plan.fingerprint)
    }
    return all((rank.node, rank.label) in up for rank in plan.ranks)


def accounts_for(state: ServiceState, unit: Unit) -> bool:
    """Another cluster on the same machines may have a service of the same name."""
    return unit.release in state.release_ids or any(
        unit.fingerprint == each.plan.fingerprint for each in state.releases
    )


def require_reachable(surveyed: Survey, nodes: Sequence[str]) -> None:
    errors = list(filter(None, map(surveyed.trouble_with, nodes)))
    if len(errors) == 1:
        raise Refused(errors[0].message, node=errors[0].node, hint=errors[0].hint, stage="preflight")
    if errors:
        listed = "".join(
            f"\n- {error}" + (f"\n  fix: {error.hint}" if error.hint else "") for error in errors
        )
        raise Refused(f"{len(errors)} nodes cannot be used:{listed}", node=None, stage="preflight")


def _copies(
    views: Mapping[str, NodeView], machines: Machines
) -> dict[str, list[ServiceState | DamagedRecord]]:
    found: dict[str, list[ServiceState | DamagedRecord]] = defaultdict(list)
    for stored in (view.stored for view in views.values() if view.stored):
        for folder, copies in stored.copies.items():
            found[folder] += copies
        for state in filter(machines.run, stored.foreign):
            found[slug(state.service)].append(state)
    return found


def _marks(
    views: Mapping[str, NodeView], machines: Machines, names: Sequence[str]
) -> Mapping[str, DrainMark]:
    stored = [view.stored for view in views.values() if view.stored]
    own = (mark for each in stored for mark in each.marks)
    return latest_marks(own, (mark for each in stored for mark in each.foreign_marks), machines, names)


def _refuse_if_outdated(
    state: ServiceState, copies: Sequence[ServiceState | DamagedRecord], units: Sequence[Unit]
) -> None:
    """The good copies are too old if they know nothing of the ranks that run beside a damaged one."""
    unknown = {
        u.node for u in units if u.service == state.service and u.running and not accounts_for(state, u)
    }
    if beside := [copy for copy in copies if isinstance(copy, DamagedRecord) and copy.node in unknown]:
        raise damage_of(beside)
