"""Finding room for a release that has passed before, and planning it again where it has to move."""

from __future__ import annotations

import contextlib

from preheat.errors import Refused
from preheat.nodes.fleet import Fleet
from preheat.placement.place import in_the_way, place
from preheat.placement.request import Request
from preheat.planning.allocation import Allocation, allocation_of, is_allocating
from preheat.planning.plan import Plan
from preheat.planning.planner import make_plan
from preheat.preflight.preview import facts_of, inspected
from preheat.rollout.routing import backends_of
from preheat.spec.cluster import Cluster
from preheat.state.records import Release
from preheat.state.serving import Effort, is_serving
from preheat.state.survey import Survey


def room_for(fleet: Fleet, surveyed: Survey, release: Release, request: Request) -> Allocation:
    """Where it ran, unless that is drained. On shared nodes or behind a gateway, also unless it is taken."""
    cluster, recorded = fleet.cluster, allocation_of(release.plan)
    drained = surveyed.drained_among(recorded.nodes)
    if not (is_allocating(cluster) or drained):
        return recorded
    request = off_lost_nodes(fleet, surveyed, request, release).avoiding(drained)
    with contextlib.suppress(Refused):
        if set(request.avoid).isdisjoint(recorded.nodes):
            in_the_way(cluster, surveyed, request.name, recorded, request.replace)
            return recorded
    return place(fleet, surveyed, request, keep=[recorded])


def off_lost_nodes(fleet: Fleet, surveyed: Survey, request: Request, release: Release | None) -> Request:
    lost = lost_nodes(fleet, surveyed, release) if release and request.nodes is None else ()
    return request.avoiding(lost)


def lost_nodes(fleet: Fleet, surveyed: Survey, release: Release) -> tuple[str, ...]:
    """The silent ones that it may be moved off, which takes a gateway or a drain.

    One that only SSH cannot reach is not lost, unless it is drained.
    """
    plan, gateway = release.plan, fleet.cluster.gateway_node
    silent = tuple(name for name in plan.nodes if surveyed.trouble_with(name))
    if silent and all(name in surveyed.drained for name in silent):
        return silent
    if not (silent and gateway) or surveyed.trouble_with(gateway):
        return ()
    if release != surveyed.state(plan.service).serving:
        return silent
    if plan.api.node not in silent:
        return () if is_serving(fleet, plan, Effort.ONCE).serving else silent
    backends = backends_of(fleet, plan.service)
    return silent if backends and not any(each.up for each in backends) else ()


def placed(fleet: Fleet, release: Release, allocation: Allocation | None) -> Release:
    if allocation is None or allocation == allocation_of(release.plan):
        return release
    return release.model_copy(update={"plan": planned_again(fleet, release, allocation)})


def as_replica(
    fleet: Fleet, first: Release, name: str, allocation: Allocation, own: Release | None
) -> Release:
    """The first replica's release, for the record `name`. `own` is what that one runs now."""
    former = {**first.plan.former_names, **(own.plan.former_names if own else {})}
    renamed = first.plan.model_copy(update={"service": name, "former_names": former})
    plan = planned_again(fleet, first.model_copy(update={"plan": renamed}), allocation)
    return first.model_copy(update={"plan": plan, "replica_of": first.plan.service})


def planned_again(
    fleet: Fleet, release: Release, allocation: Allocation, cluster: Cluster | None = None
) -> Plan:
    """With its own recipe, pins and key, and the cluster file as it is today."""
    plan = release.plan
    return make_plan(
        release.recipe,
        cluster or fleet.cluster,
        service=plan.service,
        nodes=allocation.nodes,
        pins=release.pins,
        facts=facts_of(fleet, inspected(fleet, allocation.nodes)),
        api_key=bool(plan.api.key_secret),
        former_names=plan.former_names,
        allocation=allocation,
    ).with_key_hash(plan.api.key_hash)
