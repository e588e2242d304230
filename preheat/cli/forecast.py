"""How a deploy would go, given what serves now."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress

from preheat.cli.plan_view import Forecast, Order
from preheat.errors import Refused
from preheat.gateway.address import gateway_url
from preheat.nodes.fleet import Fleet
from preheat.placement.likely import at_rest, likely_allocations, would_be_refused
from preheat.placement.place import in_the_way
from preheat.planning.plan import Plan
from preheat.preflight.preview import Preview
from preheat.progress import unreported
from preheat.rollout.admission import refuse_taken_names
from preheat.rollout.change import lost_names
from preheat.rollout.order import beside
from preheat.spec.cluster import Cluster
from preheat.state.replicas import wanted_replicas


def foreseen(fleet: Fleet, draft: Preview) -> tuple[Plan, Forecast]:
    """A release that boots beside the old one takes other GPUs and ports, so it is planned again."""
    warnings, recipe = (*draft.plan.warnings, *_about_names(fleet.cluster, draft)), draft.recipe.recipe
    order = _order(fleet, draft)
    # Beside the old release, each replica takes what the one before has left, which only the run knows.
    placed = recipe.replicas > 1 and order != "beside"
    others = likely_allocations(fleet, draft.request, draft.surveyed, unreported)[1:] if placed else []
    before = len(wanted_replicas(draft.surveyed, draft.request.name))
    changed = before if before not in (0, recipe.replicas) else None
    forecast = Forecast(recipe.replicas, recipe.aliases, gateway_url(fleet), order, tuple(others), changed)
    return draft.plan.with_key_hash(None).model_copy(update={"warnings": warnings}), forecast


def _about_names(cluster: Cluster, draft: Preview) -> Iterator[str]:
    surveyed, plan, recipe = at_rest(draft.surveyed), draft.plan, draft.recipe.recipe
    leaving: tuple[str, ...] = ()
    with suppress(Refused):
        leaving = in_the_way(cluster, surveyed, plan.service, draft.allocation, draft.request.replace)
    try:
        refuse_taken_names(cluster, surveyed, plan, recipe, leaving)
    except Refused as refusal:
        yield would_be_refused(refusal)
    if (old := surveyed.state(plan.service).serving) and (lost := lost_names(cluster, old, plan, recipe)):
        yield lost


def _order(fleet: Fleet, draft: Preview) -> Order:
    request, surveyed = draft.request.for_replicas, at_rest(draft.surveyed)
    old = surveyed.state(request.name).serving
    if old is None:
        return "start"
    # A preview's plan has no hash of its key, and a new key alone is a reason to relaunch.
    draft.move_to(draft.allocation)
    if old.plan.launches_as(draft.plan) and surveyed.runs(old) and not request.force:
        return "unchanged"
    if room := beside(fleet, surveyed, request, draft.allocation):
        draft.move_to(room)
    return "beside" if room else "stop_first"
