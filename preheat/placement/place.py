"""Where a record goes: its nodes, GPUs and ports. This asks the nodes, and the allocator decides."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

from preheat.errors import Refused
from preheat.nodes.fleet import Fleet
from preheat.placement import asking
from preheat.placement.choice import displaced, whole_nodes
from preheat.placement.claims import (
    busy_with,
    claims_against,
    fellow_replicas,
    pending_shares,
    running_shares,
    with_other_runs,
)
from preheat.placement.deciding import Placing
from preheat.placement.detection import detected_gpus
from preheat.placement.drained import nodes_to_spare, refuse_drained, telling_of_drains
from preheat.placement.remedies import how_to_make_room
from preheat.placement.request import Request
from preheat.planning.allocation import Allocation, allocation_of, is_allocating, machine_of
from preheat.planning.allocator.refusal import what_clashes
from preheat.planning.allocator.room import Claim, Room, in_the_way_of
from preheat.planning.listening import LOOPBACK, addressed
from preheat.planning.planner import blaming
from preheat.spec.cluster import Cluster
from preheat.state.shifts import awaited_nodes
from preheat.state.survey import Survey, require_reachable


def place(
    fleet: Fleet,
    surveyed: Survey,
    request: Request,
    *,
    keep: Sequence[Allocation] = (),
    beside: bool = False,
    preferred: Sequence[str] = (),
) -> Allocation:
    """The first of `keep` that suits the recipe and is free, else as much of it as it can, else the best fit.

    With no `keep`, the record's own allocation stands in. What the record holds counts as free, unless it
    is to boot `beside` its current release, and then nothing is displaced. Raises Refused.
    """
    placing = Placing(fleet.cluster, surveyed, request, keep, beside, preferred)
    found = _placed(fleet, placing, _nodes(fleet, placing))
    return _clear_of_awaited(fleet, placing, found) if beside or request.avoid else found


def _clear_of_awaited(fleet: Fleet, placing: Placing, found: Allocation) -> Allocation:
    """A node that is idle until another service's hours is no spare, as a release stays where it boots.

    A service that has to move takes one only if there is no other room.
    """
    own = {node for each in filter(None, (placing.own, *placing.keep)) for node in each.nodes}
    if placing.request.nodes is not None or own.issuperset(found.nodes):
        return found
    awaited = awaited_nodes(fleet, placing.surveyed).keys() - own
    if awaited.isdisjoint(found.nodes):
        return found
    placing = replace(placing, request=placing.request.avoiding(sorted(awaited)))
    try:
        return _placed(fleet, placing, _nodes(fleet, placing))
    except Refused:
        if placing.beside:
            raise
        return found


def place_privately(fleet: Fleet, placing: Placing, ports_from: int) -> Allocation:
    """On loopback, and on no port that a client of any recorded release may know."""
    cluster, known = fleet.cluster, defaultdict[object, set[int]](set)
    states = (state for state in placing.surveyed.states.values() if not state.is_trial)
    for release in (release for state in states for release in state.releases):
        for share in allocation_of(release.plan).shares:
            known[machine_of(cluster, share.node)].update(share.ports)
    refuse_drained(fleet, placing.surveyed, placing.request.among or ())
    nodes = replace(_nodes(fleet, placing), listening=known, ports_from=ports_from)
    with telling_of_drains(fleet, placing.surveyed):
        head, *rest = _clear_of_listeners(fleet, replace(placing, facts=nodes.facts), nodes).shares
    return Allocation(shares=(head.model_copy(update={"address": LOOPBACK, "private": True}), *rest))


def place_all(
    fleet: Fleet, surveyed: Survey, request: Request, names: Sequence[str]
) -> dict[str, Allocation]:
    """Where each of a service's replicas would be, if they were changed in that order."""
    first = Placing(fleet.cluster, surveyed, request)
    nodes = _nodes(fleet, first)
    return _in_turn(first, names, lambda placing: _placed(fleet, placing, nodes))


def require_room_if_empty(cluster: Cluster, request: Request, names: Sequence[str]) -> None:
    """It asks no node, so it says nothing of shared nodes whose GPUs the cluster file does not count."""
    first = Placing(cluster, Survey({}, (), {}, {}), request)
    if not is_allocating(cluster):
        _in_turn(first, names, lambda placing: whole_nodes(placing, {}))
    elif not cluster.share_nodes or all(cluster.node(name).slots for name in cluster.node_names):
        _in_turn(first, names, lambda placing: placing.decide(Room(cluster)))


def _in_turn(
    first: Placing, names: Sequence[str], decide: Callable[[Placing], Allocation]
) -> dict[str, Allocation]:
    placed: list[Claim] = []
    for number, name in enumerate(names, 1):
        placing = replace(first, request=replace(first.request, service=name), placed=tuple(placed))
        try:
            placed.append(Claim(name, decide(placing), firm=True))
        except Refused as refusal:
            if number == 1 or type(refusal) is not Refused:
                raise
            raise Refused(
                f"there is room for {number - 1} of the {len(names)} replicas. {refusal.message}",
                node=refusal.node,
                stage=refusal.stage,
                hint=f"Set replicas = {number - 1}, or make room. {refusal.hint or ''}".strip(),
            ) from None
    return {claim.record: claim.allocation for claim in placed}


def require_room(fleet: Fleet, surveyed: Survey, request: Request, names: Sequence[str]) -> None:
    """Refuses unless all those replicas fit at once."""
    for allocation in place_all(fleet, surveyed, request, names).values():
        require_reachable(surveyed, allocation.nodes)


def in_the_way(
    cluster: Cluster, surveyed: Survey, service: str, allocation: Allocation, replace: bool
) -> tuple[str, ...]:
    """The other records that must stop for this one to have the allocation. Refuses without `replace`."""
    # A release from when the nodes were shared can still be started beside its neighbours.
    if not is_allocating(cluster) and all(share.gpus is None for share in allocation.shares):
        return displaced(surveyed, service, allocation.nodes, replace)
    claims = claims_against(cluster, surveyed, service, fellow_replicas(surveyed, service))
    room = Room(cluster, with_other_runs(claims, surveyed, service, cluster.node_names))
    going = in_the_way_of(allocation, room)
    if staying := [claim for claim in going if claim.firm or not replace]:
        waits = [busy_with(surveyed, claim) for claim in staying]
        if waits[0] and all(waits):
            raise waits[0]
        firm, records = any(claim.firm for claim in staying), (claim.record for claim in staying)
        raise Refused(
            f"{service} cannot have its place: {'; '.join(what_clashes(allocation, staying, cluster))}",
            stage="lock",
            hint="Stop that service." if firm else how_to_make_room(cluster, surveyed, records),
        )
    return tuple(dict.fromkeys(claim.record for claim in going))


def _nodes(fleet: Fleet, placing: Placing) -> Room:
    """What the nodes say of themselves."""
    cluster, surveyed = fleet.cluster, placing.surveyed
    if not cluster.share_nodes:
        return Room(cluster, facts=detected_gpus(fleet, surveyed, placing.request))
    names = [name for name in placing.nodes if name not in surveyed.unreachable]
    capacities, facts = asking.capacities(fleet, names)
    for share in running_shares(surveyed):
        if found := capacities.get(share.node):
            capacities[share.node] = replace(found, in_use=found.in_use.difference(share.gpus or found.gpus))
    return Room(cluster, capacities=capacities, facts=facts)


def _placed(fleet: Fleet, placing: Placing, nodes: Room) -> Allocation:
    request = placing.request
    refuse_drained(fleet, placing.surveyed, request.nodes or request.among or ())
    with telling_of_drains(fleet, placing.surveyed):
        try:
            return _decided(fleet, placing, nodes)
        except Refused:
            if spared := nodes_to_spare(placing):
                staying = replace(placing, spared=spared)
                with suppress(Refused):
                    return _decided(fleet, staying, _nodes(fleet, staying))
            raise


def _decided(fleet: Fleet, placing: Placing, nodes: Room) -> Allocation:
    placing = replace(placing, facts=nodes.facts)
    if not is_allocating(fleet.cluster):
        return whole_nodes(placing, nodes.facts)
    allocation = _clear_of_listeners(fleet, placing, nodes)
    head, gateway = allocation.shares[0], fleet.cluster.gateway_node
    if gateway is None:
        return allocation
    apart = machine_of(fleet.cluster, gateway) != machine_of(fleet.cluster, head.node)
    names = [name for name in (head.node, gateway) if apart and name not in placing.surveyed.unreachable]
    before = next((share.address for kept in placing.kept if (share := kept.on(head.node))), None)
    with blaming(placing.request.recipe) as recipe:
        return addressed(allocation, recipe, fleet.cluster, asking.addresses(fleet, names), before)


def _clear_of_listeners(fleet: Fleet, placing: Placing, nodes: Room) -> Allocation:
    """A container that is taken over will leave its ports, so on its nodes a listener is no obstacle."""
    cluster, surveyed = fleet.cluster, placing.surveyed
    ours = {
        (machine_of(cluster, share.node), port) for share in running_shares(surveyed) for port in share.ports
    }
    unasked = {*surveyed.unreachable, *(placing.preferred if placing.request.takeover else ())}
    foreign = defaultdict(set, {machine: set(ports) for machine, ports in nodes.listening.items()})
    # A switch that does not hold its node may still listen, on a machine that has other nodes.
    for share in pending_shares(surveyed, placing.request.name):
        foreign[machine_of(cluster, share.node)].update(share.ports)
    allocation = placing.decide(replace(nodes, listening=foreign))
    while True:
        names = [name for name in allocation.nodes if name not in unasked]
        for name, ports in asking.listening(fleet, allocation, names).items():
            machine = machine_of(cluster, name)
            foreign[machine].update(port for port in ports if (machine, port) not in ours)
        before, allocation = allocation, placing.decide(replace(nodes, listening=foreign))
        if allocation == before:
            return allocation
