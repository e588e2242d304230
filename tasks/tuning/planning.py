"""What a search will run: its pins, and the trials that an earlier run of it has left."""

from __future__ import annotations

from preheat.errors import Refused
from preheat.placement.likely import at_rest, likely_allocation
from preheat.placement.request import Request
from preheat.preflight.preview import Preview
from preheat.progress import Progress, unreported
from preheat.rollout.claim import allocation_for
from preheat.rollout.searches import StoredSearch, resumed, stored_search
from preheat.spec.search import Tune
from preheat.state.api_key import with_keys
from preheat.state.survey import Survey
from preheat.tasks.pins import pin_and_plan
from preheat.tasks.run import Run
from preheat.tuning.request import new_search
from preheat.tuning.tables import intent


def plan_as_it_is(run: Run, request: Request, surveyed: Survey) -> Preview:
    """As a deploy would, so that the trials have its image, its weights and its type of GPU."""
    surveyed = with_keys(run.fleet, surveyed, request.name)
    allocation = likely_allocation(run.fleet, request, surveyed, unreported)
    return pin_and_plan(run, request, allocation.nodes, surveyed, launching=False, allocation=allocation)


def refuse_what_cannot_be_promoted(run: Run, request: Request, surveyed: Survey) -> None:
    """Before hours are spent. A search gives back what it displaces, so its promotion displaces nothing."""
    try:
        allocation_for(run.fleet, request, at_rest(surveyed))
    except Refused as refusal:
        raise Refused(
            f"--promote could not deploy the winner: {refusal.message}",
            node=refusal.node,
            stage="lock",
            hint="Tune without --promote, and deploy the recipe that it writes once there is room.",
        ) from None


def search_for(run: Run, planned: Preview, tune: Tune, fresh: bool) -> StoredSearch:
    plan, request, surveyed = planned.plan, planned.request, planned.surveyed
    setting = [
        plan.hardware,
        plan.gpu_model,
        request.keep_image,
        planned.recipe.recipe.quality.model_dump_json(),
        planned.recipe.cases,
    ]
    new = StoredSearch(search=new_search(planned.recipe, tune, setting=repr(setting)), pins=planned.pins)
    nodes = run.fleet.nodes(name for name in surveyed.views if name not in surveyed.unread)
    earlier = None if fresh else stored_search(nodes, request.name, new.search)
    stored, report = resumed(new, earlier, replace=request.replace), run.reporter("search")
    for line in intent(stored.search, pools=plan.api.task != "generate"):
        report(Progress(line))
    if count := len(stored.search.trials):
        report(Progress(f"going on from an earlier run, after trial {count}; --fresh starts again"))
    if (
        count
        and stored.pins.image
        and planned.pins.image
        and stored.pins.image.digest != planned.pins.image.digest
    ):
        said = f"the image's tag has moved, and the search stays on {stored.pins.image.digest[:19]}"
        report(Progress(said, warning=True))
    return stored
