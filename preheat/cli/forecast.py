"""How a deploy would go, given what serves now."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress

from preheat.cli.change_view import Effect
from preheat.cli.plan_view import Forecast, place_in_words
from preheat.errors import Refused
from preheat.gateway.address import gateway_url
from preheat.nodes.fleet import Fleet
from preheat.placement.likely import at_rest, likely_allocations, would_be_refused
from preheat.placement.place import in_the_way
from preheat.planning.plan import Plan
from preheat.preflight.preview import Preview
from preheat.progress import unreported
from preheat.rollout.admission import refuse_dropping_the_key, refuse_rejected, refuse_taken_names
from preheat.rollout.change import lost_names
from preheat.rollout.foresight import Order, interrupted_action, lagging_replicas, order_for
from preheat.spec.cluster import Cluster
from preheat.state.differences import Difference
from preheat.state.replicas import wanted_replicas

_REFUSAL = would_be_refused(Refused(""))


def foreseen(fleet: Fleet, draft: Preview) -> tuple[Plan, Forecast]:
    """A release that boots beside the old one takes other GPUs and ports, so it is planned again."""
    said = [*draft.plan.warnings, *_about_names(fleet.cluster, draft), *_refusals(draft)]
    # Before the move: the spare GPUs that it boots on are no change that anybody asked for.
    changes, recipe = draft.changes, draft.recipe.recipe
    order = order_for(fleet, draft)
    warnings = tuple(dict.fromkeys((*said, *_refusals(draft))))
    # Beside the old release, each replica takes what the one before has left, which only the run knows.
    placed = recipe.replicas > 1 and order != "beside"
    others = likely_allocations(fleet, draft.request, draft.surveyed, unreported)[1:] if placed else []
    before = len(wanted_replicas(draft.surveyed, draft.request.name))
    changed = before if before not in (0, recipe.replicas) else None
    effect = _effect(draft, changes, order, warnings)
    url = gateway_url(fleet)
    forecast = Forecast(recipe.replicas, recipe.aliases, url, order, tuple(others), changed, effect)
    return draft.plan.with_key_hash(None).model_copy(update={"warnings": warnings}), forecast


def _effect(
    draft: Preview, changes: tuple[Difference, ...], order: Order, warnings: tuple[str, ...]
) -> Effect | None:
    if (current := draft.surveyed.state(draft.request.name).current) is None:
        return None
    return Effect(
        release=current.id,
        changes=changes,
        order=order,
        forced=draft.request.force,
        lagging=lagging_replicas(draft),
        place=place_in_words(draft.allocation),
        interrupted=interrupted_action(draft),
        refused=bool(draft.plan.blockers) or any(each.startswith(_REFUSAL) for each in warnings),
    )


def _refusals(draft: Preview) -> Iterator[str]:
    """What the service's record holds against this deploy."""
    state = draft.surveyed.state(draft.request.name)
    try:
        refuse_rejected(state, draft, draft.request, unreported)
    except Refused as refusal:
        # Another warning gives the digest and the reason.
        yield would_be_refused(Refused("this very plan has failed before", hint=refusal.hint))
    try:
        refuse_dropping_the_key(state, draft.plan)
    except Refused as refusal:
        yield would_be_refused(refusal)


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
