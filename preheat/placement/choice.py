"""Which nodes a service gets."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from types import MappingProxyType

from preheat.errors import InputError, Refused
from preheat.placement.claims import unsettled_nodes
from preheat.placement.deciding import Placing
from preheat.placement.request import Request
from preheat.planning.allocation import Allocation, Share, allocation_of, clashes
from preheat.planning.allocator.refusal import what_clashes
from preheat.planning.facts import NodeFacts
from preheat.planning.planner import make_plan, pools_for
from preheat.planning.pools import for_one_vendor
from preheat.spec.cluster import Cluster
from preheat.state.lease import busy
from preheat.state.survey import Survey, require_reachable


def holders(surveyed: Survey, service: str) -> dict[str, str]:
    """The other services, by the nodes they hold. A stop-first switch holds none: any run may undo it."""
    held: dict[str, str] = {}
    for other in (name for name in surveyed.services if name != service):
        state = surveyed.state(other)
        unproven = state.pending.plan.fingerprint if state.pending else None
        beside = state.pending.plan.nodes if state.pending and state.beside else ()
        running = [
            unit.node for unit in surveyed.units_of(other) if unit.running and unit.fingerprint != unproven
        ]
        held |= dict.fromkeys(
            [*running, *beside, *(state.serving.plan.nodes if state.serving else ())], other
        )
    return held


def displaced(surveyed: Survey, service: str, nodes: Sequence[str], replace: bool) -> tuple[str, ...]:
    """The services that must stop for this one to have `nodes`."""
    held = {node: other for node, other in holders(surveyed, service).items() if node in nodes}
    if held and not replace:
        raise _taken(f"{service} cannot have its nodes", held)
    return tuple(dict.fromkeys(held.values()))


def choose_nodes(
    cluster: Cluster,
    surveyed: Survey,
    request: Request,
    preferred: Sequence[str] = (),
    facts: Mapping[str, NodeFacts] | None = None,
    *,
    own: Sequence[str] | None = None,
    firm: Mapping[str, str] = MappingProxyType({}),
) -> tuple[str, ...]:
    """Those asked for; else its own, then `preferred`, then the first free ones in the cluster's order.

    They are all of one kind. `facts` tells kinds apart where the cluster file does not. `own` stands
    for the record's nodes. Those in `firm` are held by a record that --replace does not displace.
    """
    if request.nodes is not None:
        return request.nodes
    service = request.name
    held, state = holders(surveyed, service), surveyed.state(service)
    last = state.serving or state.pending or state.current
    among = cluster.node_names if request.among is None else request.among
    allowed = [name for name in among if name not in (*request.avoid, *firm)]
    recorded = last.plan.nodes if last else ()
    own = [
        name
        for name in own or recorded
        if name in allowed and (name in recorded or name not in surveyed.unreachable)
    ]
    unsettled = unsettled_nodes(surveyed)
    leased = {name for name, holder in surveyed.leases.items() if holder.connected}
    usable = [name for name in allowed if name not in surveyed.unreachable and name not in leased]
    candidates = [
        *(name for name in own if request.replace or name not in held),
        *preferred,
        *sorted((name for name in usable if name not in held), key=lambda name: name in unsettled),
        *(usable if request.replace else ()),
    ]
    pools = for_one_vendor(pools_for(request.recipe, cluster, facts or {}), {*own, *preferred})
    offers = [
        (pool, tuple(name for name in dict.fromkeys(candidates) if name in pool.nodes)[: pool.need])
        for pool in pools
    ]

    def drawbacks(chosen: Sequence[str]) -> tuple[int, ...]:
        new = set(chosen) - set(own)
        stays = len(new) < len(chosen)
        return (
            not stays,
            len(new) * stays,
            new.isdisjoint(preferred) and not stays,
            not held.keys().isdisjoint(chosen),
            not unsettled.isdisjoint(new),
        )

    if whole := [chosen for pool, chosen in offers if len(chosen) == pool.need]:
        chosen = min(whole, key=drawbacks)
        return chosen if own else tuple(name for name in cluster.node_names if name in chosen)
    pool, chosen = min(offers, key=lambda offer: offer[0].is_assumed)
    useful = [name for name in cluster.node_names if any(name in each.nodes for each in pools)]
    for name in sorted(leased.intersection(useful, allowed) - set(chosen)):
        raise busy(name, surveyed.leases[name])
    require_reachable(surveyed, [name for name in useful if name in allowed and name not in held])
    kind = "" if len(pool.nodes) == len(cluster.nodes) else f"{pool.kind} "
    raise _taken(
        f"{service} needs {pool.need} of the cluster's {kind}nodes, and {len(chosen)} can be had",
        {
            name: other
            for name, other in {**held, **firm}.items()
            if name in useful and name not in surveyed.drained
        },
        replaceable=not firm or not held.keys() <= firm.keys(),
    )


def whole_nodes(placing: Placing, facts: Mapping[str, NodeFacts]) -> Allocation:
    """Where nodes are not shared and there is no gateway, the recipe implies the ports."""
    cluster, surveyed, request = placing.cluster, placing.surveyed, placing.request
    firm = {node: claim.record for claim in placing.claims if claim.firm for node in claim.allocation.nodes}
    if in_use := {node: firm[node] for node in request.nodes or () if node in firm}:
        raise _taken(f"{request.name} cannot have its nodes", in_use, replaceable=False)
    request = replace(request, replace=request.replace and not placing.beside, among=tuple(placing.allowed))
    kept = [each.nodes for each in placing.keep if set(each.nodes) <= set(placing.nodes) - firm.keys()]
    held = holders(surveyed, request.name)
    own = next((nodes for nodes in kept if held.keys().isdisjoint(nodes)), None)
    own = own or next((each.nodes for each in placing.keep), None)
    nodes = choose_nodes(cluster, surveyed, request, placing.preferred, facts, own=own, firm=firm)
    displaced(surveyed, request.name, nodes, request.replace)
    allocation = _with_its_ports(cluster, request, nodes, facts)
    for claim in placing.claims:
        if claim.firm and clashes(allocation, claim.allocation, cluster):
            reasons = "; ".join(what_clashes(allocation, [claim], cluster))
            hint = "On one machine, only share_nodes or a gateway gives each its own port."
            raise Refused(f"{request.name} cannot have its ports: {reasons}", stage="lock", hint=hint)
    return allocation


def _with_its_ports(
    cluster: Cluster, request: Request, nodes: Sequence[str], facts: Mapping[str, NodeFacts]
) -> Allocation:
    """What is wrong with the recipe on these nodes is for the plan to say, once they have been asked."""
    with suppress(InputError):
        return allocation_of(
            make_plan(request.recipe, cluster, service=request.name, nodes=nodes, facts=facts)
        )
    return Allocation(shares=tuple(Share(node=cluster.node(name).name) for name in nodes))


def _taken(problem: str, held: dict[str, str], *, replaceable: bool = True) -> Refused:
    services = dict.fromkeys(held.values())
    who = "; ".join(f"{other} holds {', '.join(n for n in held if held[n] == other)}" for other in services)
    replacing = "Stop that service, or pass --replace to take its nodes and give them back on failure."
    return Refused(
        f"{problem}: {who}" if who else problem,
        stage="lock",
        hint=replacing if replaceable and held else "Ask for less, or add a node.",
    )
