"""The order of a change: the new release beside the old one where there is room, else the old one first."""

from __future__ import annotations

import contextlib
import dataclasses

from preheat.errors import Refused
from preheat.nodes.fleet import Fleet
from preheat.placement.place import in_the_way, place
from preheat.placement.request import Request
from preheat.planning.allocation import Allocation, allocation_of, clashes
from preheat.spec.cluster import Cluster
from preheat.state.records import Release
from preheat.state.survey import Survey


def to_keep_serving(surveyed: Survey, request: Request) -> Release | None:
    """The release that could go on serving through this change."""
    state = surveyed.state(request.name)
    if request.recipe.recipe.rollout.overlap == "never" or request.takeover:
        return None
    untouched = state.serving if state.journal is None else state.beside
    return untouched if untouched and surveyed.runs(untouched) else None


def beside(fleet: Fleet, surveyed: Survey, request: Request, wanted: Allocation) -> Allocation | None:
    """Where the new release can boot while the old one serves. `wanted` is where it would go otherwise."""
    if not (old := to_keep_serving(surveyed, request)):
        return None
    with contextlib.suppress(Refused):
        if not fleet.cluster.gateway:
            return wanted if moves_away(fleet.cluster, surveyed, old, wanted) else None
        pending = surveyed.state(request.name).pending
        keep = [*([allocation_of(pending.plan)] if pending else []), wanted]
        return place(fleet, surveyed, dataclasses.replace(request, replace=False), keep=keep, beside=True)
    return None


def moves_away(cluster: Cluster, surveyed: Survey, old: Release, wanted: Allocation) -> bool:
    """Without a gateway the address is the clients', so only a change that moves anyway can overlap."""
    return (
        set(wanted.nodes).isdisjoint(old.plan.nodes)
        and not clashes(wanted, allocation_of(old.plan), cluster)
        and not in_the_way(cluster, surveyed, old.plan.service, wanted, replace=True)
    )
