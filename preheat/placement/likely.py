"""Where a deploy would go, for the commands that take no lease."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace

from preheat.errors import Refused
from preheat.nodes.fleet import Fleet
from preheat.placement.place import in_the_way, place, place_all
from preheat.placement.request import Request
from preheat.planning.allocation import Allocation
from preheat.progress import Progress, Report
from preheat.state.replicas import replica_names
from preheat.state.survey import Survey, require_reachable


def likely_allocation(fleet: Fleet, request: Request, surveyed: Survey, report: Report) -> Allocation:
    """The first replica's, whoever holds the nodes now."""
    return likely_allocations(fleet, request, surveyed, report)[0]


def likely_allocations(fleet: Fleet, request: Request, surveyed: Survey, report: Report) -> list[Allocation]:
    """One for each replica. If they do not all fit, only the first one's, and a warning."""
    surveyed, forcing = at_rest(surveyed), replace(request.for_replicas, replace=True)
    names = replica_names(request.name, request.recipe.recipe.replicas)
    try:
        placed = place_all(fleet, surveyed, forcing, names)
    except Refused as refusal:
        if len(names) == 1:
            raise
        placed = {request.name: place(fleet, surveyed, forcing)}
        report(Progress(would_be_refused(refusal), warning=True))
    for allocation in placed.values():
        require_reachable(surveyed, allocation.nodes)
    for name, allocation in placed.items():
        try:
            in_the_way(fleet.cluster, surveyed, name, allocation, request.replace)
        except Refused as refusal:
            said = _as_a_deploy_says(fleet, request, surveyed, list(placed))
            report(Progress(said or f"{refusal.message}, so a deploy needs --replace", warning=True))
            break
    return list(placed.values())


def would_be_refused(refusal: Refused) -> str:
    return f"a deploy would be refused: {refusal.message}" + (f". {refusal.hint}" if refusal.hint else "")


def _as_a_deploy_says(fleet: Fleet, request: Request, surveyed: Survey, names: list[str]) -> str | None:
    """With replicas or shared nodes, --replace is seldom the best way out."""
    try:
        if len(names) > 1 or fleet.cluster.share_nodes:
            place_all(fleet, surveyed, request.for_replicas, names)
    except Refused as refusal:
        return would_be_refused(refusal)
    return None


def worth_filling(fleet: Fleet, request: Request, surveyed: Survey, report: Report) -> list[Allocation]:
    """Where the next deploy will want its files: each replica's place, and the place to boot beside it."""
    found = likely_allocations(fleet, request, surveyed, report)
    if fleet.cluster.gateway and request.recipe.recipe.rollout.overlap != "never":
        names = replica_names(request.name, len(found))
        found += filter(None, (room_beside(fleet, replace(request, service=n), surveyed) for n in names))
    distinct: list[Allocation] = []
    for allocation in found:
        if not {node for each in distinct for node in each.nodes}.issuperset(allocation.nodes):
            distinct.append(allocation)
    return distinct


def room_beside(fleet: Fleet, request: Request, surveyed: Survey) -> Allocation | None:
    """Where a new release could boot while the record's current one serves. None if it has none that does."""
    if surveyed.state(request.name).serving:
        with suppress(Refused):
            return place(fleet, at_rest(surveyed), request.for_replicas, beside=True)
    return None


def at_rest(surveyed: Survey) -> Survey:
    """As if no run were at work."""
    return replace(surveyed, leases={}, holders={}, reserved={})
