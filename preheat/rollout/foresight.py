"""What a deploy would do to what serves. It takes no lease, and changes nothing."""

from __future__ import annotations

from typing import Literal

from preheat.nodes.fleet import Fleet
from preheat.placement.likely import at_rest
from preheat.preflight.preview import Preview
from preheat.rollout.order import beside
from preheat.state.records import Action
from preheat.state.replicas import replica_names
from preheat.state.serving import Effort, is_serving

Order = Literal["start", "unchanged", "beside", "stop_first"]


def order_for(fleet: Fleet, draft: Preview) -> Order:
    """The first replica's. One that boots beside the old release is planned again, on its spare GPUs."""
    request, surveyed = draft.request.for_replicas, at_rest(draft.surveyed)
    old = surveyed.state(request.name).serving
    if old is None:
        return "start"
    # A preview's plan has no hash of its key, and a new key alone is a reason to relaunch.
    draft.move_to(draft.allocation)
    if old.plan.launches_as(draft.plan) and not request.force:
        works = surveyed.runs(old) and is_serving(fleet, old.plan, Effort.ONCE).serving
        return "unchanged" if works else "stop_first"
    if room := beside(fleet, surveyed, request, draft.allocation):
        draft.move_to(room)
    return "beside" if room else "stop_first"


def interrupted_action(draft: Preview) -> Action | None:
    """Of a run that was cut short, and that a deploy would settle first."""
    journal = draft.surveyed.state(draft.request.name).journal
    return journal.action if journal and not draft.surveyed.holder_of(draft.request.name) else None


def lagging_replicas(draft: Preview) -> tuple[int, ...]:
    """Those that are down or on another release. A deploy launches them even if nothing has changed."""
    surveyed = draft.surveyed
    if not (first := surveyed.state(draft.request.name).serving):
        return ()
    staying = min(first.recipe.recipe.replicas, draft.recipe.recipe.replicas)
    releases = [surveyed.state(name).serving for name in replica_names(draft.request.name, staying)]
    return tuple(
        number
        for number, own in enumerate(releases[1:], 2)
        if not (own and own.id == first.id and surveyed.runs(own))
    )
