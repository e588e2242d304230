"""A cluster as it would be part of the way through several changes. It asks no node."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

from preheat.placement.choice import whole_nodes
from preheat.placement.deciding import Placing
from preheat.placement.likely import at_rest
from preheat.placement.request import Request
from preheat.planning.allocation import Allocation, allocation_of, is_allocating
from preheat.planning.allocator.room import Claim, Room
from preheat.planning.pins import Pins
from preheat.planning.planner import make_plan
from preheat.spec.hours import Hours, coincide
from preheat.state.records import Release, ServiceState
from preheat.state.replicas import replica_names, replicas_of
from preheat.state.survey import Survey

Places = Mapping[str, Allocation]
"""By the record of each replica."""


@dataclass(frozen=True)
class Tenant:
    """A service that is to be placed with others."""

    request: Request
    hours: Hours | None = None
    preferred: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        return self.request.name


@dataclass(frozen=True)
class Occupancy:
    room: Room
    """What the nodes say of themselves."""
    bare: Survey
    """With every tenant stopped."""
    held: Mapping[str, tuple[Hours | None, Mapping[str, ServiceState]]]
    """By tenant: when it runs, and its records as they are or would be."""

    @classmethod
    def of(
        cls, room: Room, surveyed: Survey, running: Collection[Tenant], stopped: Collection[str]
    ) -> Occupancy:
        def records(service: str) -> dict[str, ServiceState]:
            return {name: surveyed.state(name) for name in replicas_of(surveyed, service)}

        held = {each.name: (each.hours, records(each.name)) for each in running}
        gone = {name for service in (*held, *stopped) for name in records(service)}
        idle = {
            name: state.changed(desired="stopped", journal=None, outgoing=None) if name in gone else state
            for name, state in surveyed.states.items()
        }
        units = tuple(unit for unit in surveyed.units if unit.service not in gone)
        return cls(room, replace(at_rest(surveyed), states=idle, units=units), held)

    def without(self, services: Collection[str]) -> Occupancy:
        return replace(self, held={name: each for name, each in self.held.items() if name not in services})

    def places_for(self, tenant: Tenant) -> Places:
        """What a deploy would take, among the services that run at the same hours. Raises Refused."""
        request = tenant.request.for_replicas
        places = self._in_turn(tenant, request)
        if len(places) == 1 or request.among or is_as_recorded(self.bare, tenant.name, places):
            return places
        # Its deploy will be told these nodes, and then spreads the replicas over them.
        return self._in_turn(tenant, replace(request, among=nodes_of(places)))

    def after(self, tenant: Tenant, places: Places) -> Occupancy:
        states = {name: self._serving(tenant, name, allocation) for name, allocation in places.items()}
        return replace(self, held={**self.held, tenant.name: (tenant.hours, states)})

    def _in_turn(self, tenant: Tenant, request: Request) -> Places:
        room, states = self.room, dict(self.bare.states)
        for hours, records in self.held.values():
            states |= records if coincide(hours, tenant.hours) else {}
        seen, placed = replace(self.bare, states=states), list[Claim]()
        for name in replica_names(tenant.name, request.recipe.recipe.replicas):
            asked = replace(request, service=name)
            placing = Placing(
                room.cluster, seen, asked, preferred=tenant.preferred, placed=tuple(placed), facts=room.facts
            )
            found = placing.decide(room) if is_allocating(room.cluster) else whole_nodes(placing, room.facts)
            placed.append(Claim(name, found, firm=True))
        return {claim.record: claim.allocation for claim in placed}

    def _serving(self, tenant: Tenant, name: str, allocation: Allocation) -> ServiceState:
        recipe, room = tenant.request.recipe, self.room
        plan = make_plan(
            recipe,
            room.cluster,
            service=name,
            nodes=allocation.nodes,
            facts=room.facts,
            allocation=allocation,
        )
        first = tenant.name if name != tenant.name else None
        release = Release(id="planned", created_at=0, plan=plan, pins=Pins(), recipe=recipe, replica_of=first)
        return ServiceState(service=name, desired="running", current=release)


def nodes_of(places: Places) -> tuple[str, ...]:
    return tuple(dict.fromkeys(node for allocation in places.values() for node in allocation.nodes))


def recorded_places(surveyed: Survey, service: str) -> Places:
    """Where its current release runs, or last ran."""
    first = surveyed.state(service).current
    names = replica_names(service, first.recipe.recipe.replicas if first else 0)
    releases = {name: surveyed.state(name).current for name in names}
    return {name: allocation_of(release.plan) for name, release in releases.items() if release}


def is_as_recorded(surveyed: Survey, service: str, places: Places) -> bool:
    recorded = recorded_places(surveyed, service)
    return recorded.keys() == places.keys() and all(_is_same(places[name], recorded[name]) for name in places)


def _is_same(new: Allocation, old: Allocation) -> bool:
    """A plan from before ports were allocated lists fewer of them."""
    return new.nodes == old.nodes and all(
        (ours.gpus, ours.gpu_memory_gb) == (theirs.gpus, theirs.gpu_memory_gb)
        and set(theirs.ports) <= set(ours.ports)
        for ours, theirs in zip(new.shares, old.shares, strict=True)
    )
