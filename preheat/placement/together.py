"""Placing several services at once, and finding an order of changes in which each has its room."""

from __future__ import annotations

import itertools
import random
from collections.abc import Collection, Hashable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from preheat.errors import InputError, Refused
from preheat.nodes.fleet import Fleet
from preheat.placement import asking
from preheat.placement.claims import running_shares
from preheat.placement.detection import detected_gpus
from preheat.placement.request import Request
from preheat.placement.tenants import Occupancy, Places, Tenant, is_as_recorded
from preheat.planning.allocation import Share
from preheat.planning.allocator.room import Room
from preheat.state.survey import Survey

_ALL_ORDERS_UP_TO = 5
_SAMPLED_ORDERS = 40


@dataclass(frozen=True)
class Arrangement:
    placed: dict[str, Places]
    """The services that need other room than they hold, in the order in which they can have it."""
    staying: dict[str, Places] = field(default_factory=dict)
    vacating: tuple[str, ...] = ()
    """Those of `placed` that must stop before any is deployed, as two that swap nodes must."""


@dataclass(frozen=True)
class _Stuck:
    tenant: Tenant
    refusal: Refused


def room_of(fleet: Fleet, surveyed: Survey, any_request: Request) -> Room:
    """What the nodes say of themselves. They are asked once, however many orders are tried."""
    cluster = fleet.cluster
    if not cluster.share_nodes:
        return Room(cluster, facts=detected_gpus(fleet, surveyed, replace(any_request, nodes=None)))
    names = [name for name in cluster.node_names if name not in surveyed.unreachable]
    capacities, facts = asking.capacities(fleet, names)
    for share in running_shares(surveyed):
        if found := capacities.get(share.node):
            capacities[share.node] = replace(found, in_use=found.in_use.difference(share.gpus or found.gpus))
    return Room(cluster, capacities=capacities, facts=facts)


def arrange(
    room: Room, surveyed: Survey, tenants: Sequence[Tenant], stopping: Collection[str]
) -> Arrangement:
    """`stopping` are stopped first, tenants or not. One that runs and can stay is not moved for another."""
    running = [each for each in tenants if surveyed.state(each.name).serving and each.name not in stopping]
    now = Occupancy.of(room, surveyed, running, {*stopping, *(each.name for each in tenants)})
    staying = {each.name: places for each in running if (places := _kept(now, each))}
    wanting = sorted((each for each in tenants if each.name not in staying), key=lambda t: _ease(now, t))
    moving = [each.name for each in running if each.name not in staying]
    if isinstance(found := _search(now, wanting), dict):
        return Arrangement(found, staying)
    if moving and isinstance(found := _search(now.without(moving), wanting), dict):
        for name in list(moving):
            fewer = [other for other in moving if other != name]
            if fewer and isinstance(better := _search(now.without(fewer), wanting), dict):
                moving, found = fewer, better
        return Arrangement(found, staying, tuple(moving))
    raise Refused(
        f"the services do not fit on {room.cluster.name} together: {found.refusal}",
        stage="lock",
        hint="Ask for less, add a node, or give services `active` hours that do not overlap. "
        "To move a service that runs, give it other `nodes`. One that the file does not list keeps its room.",
    )


def _kept(now: Occupancy, tenant: Tenant) -> Places | None:
    with suppress(Refused):
        places = now.places_for(tenant)
        return places if is_as_recorded(now.bare, tenant.name, places) else None
    return None


def _alone(now: Occupancy, tenant: Tenant) -> list[Share]:
    """What it would take if no other of them ran."""
    with suppress(Refused):
        return [share for each in now.without(now.held).places_for(tenant).values() for share in each.shares]
    return []


def _ease(now: Occupancy, tenant: Tenant) -> tuple[float, ...]:
    """Those with the least choice go first, and then the largest."""
    shares = _alone(now, tenant)
    return (
        tenant.request.nodes is None,
        not (tenant.preferred or now.bare.state(tenant.name).current),
        tenant.hours is not None,
        -max((len(share.gpus or ()) * (not share.gpu_memory_gb) for share in shares), default=0),
        -sum(share.gpu_memory_gb or 1 for share in shares),
    )


def _search(now: Occupancy, tenants: Sequence[Tenant]) -> dict[str, Places] | _Stuck:
    """Whichever found no room goes first in the next order. Failing that, other orders are tried."""
    kinds = {each.name: _kind(now, each) for each in tenants}
    tried: dict[tuple[Hashable, ...], dict[str, Places] | _Stuck] = {}

    def attempt(order: Sequence[Tenant]) -> dict[str, Places] | _Stuck:
        if (key := tuple(kinds[each.name] for each in order)) not in tried:
            tried[key] = _in_order(now, order)
        return tried[key]

    first = found = attempt(order := tenants)
    for _ in tenants:
        if isinstance(found, _Stuck):
            order = [found.tenant, *(each for each in order if each is not found.tenant)]
            found = attempt(order)
    others = itertools.chain([found], map(attempt, _other_orders(tenants)))
    return next((each for each in others if isinstance(each, dict)), first)


def _kind(now: Occupancy, tenant: Tenant) -> Hashable:
    """Between two of a kind, the order makes no difference."""
    recipe = tenant.request.recipe.recipe
    has_a_place = tenant.preferred or now.bare.state(tenant.name).current
    asks = (tenant.request.nodes, tenant.hours, recipe.hardware, recipe.port, repr(_alone(now, tenant)))
    return tenant.name if has_a_place else asks


def _other_orders(tenants: Sequence[Tenant]) -> Iterator[Sequence[Tenant]]:
    """A sample is the same each time, and whatever the order of the list."""
    if len(tenants) <= _ALL_ORDERS_UP_TO:
        return itertools.islice(itertools.permutations(tenants), 1, None)
    by_name, dice = sorted(tenants, key=lambda each: each.name), random.Random(0)
    return (dice.sample(by_name, len(by_name)) for _ in range(_SAMPLED_ORDERS))


def _in_order(now: Occupancy, tenants: Sequence[Tenant]) -> dict[str, Places] | _Stuck:
    """One that finds no room waits for those that may yet give some up."""
    placed: dict[str, Places] = {}
    while waiting := [each for each in tenants if each.name not in placed]:
        found = _first_with_room(now, waiting)
        if isinstance(found, _Stuck):
            return found
        tenant, placed[found[0].name] = found
        now = now.after(tenant, placed[tenant.name])
    return placed


def _first_with_room(now: Occupancy, waiting: Sequence[Tenant]) -> tuple[Tenant, Places] | _Stuck:
    stuck = []
    for tenant in waiting:
        try:
            return tenant, now.places_for(tenant)
        except InputError:
            raise
        except Refused as refusal:
            stuck.append(_Stuck(tenant, refusal))
            if not any(each.name in now.held for each in waiting):
                break
    return stuck[0]
