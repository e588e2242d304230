"""Pinning the image and the models, and planning with them."""

from __future__ import annotations

from collections.abc import Sequence

from preheat.placement.request import Request
from preheat.planning.allocation import Allocation, allocation_of
from preheat.preflight.preview import Preview
from preheat.progress import Progress
from preheat.rollout.admission import refuse_rejected
from preheat.state.survey import Survey
from preheat.tasks.defining import stage_task
from preheat.tasks.publishing import publish_plan
from preheat.tasks.reporting.names import name_the_image
from preheat.tasks.run import Run

_KEY_KEPT = "this run was given another API key than the service has, and takes it only with `change_key`"


def pin_and_plan(
    run: Run,
    request: Request,
    nodes: Sequence[str],
    surveyed: Survey,
    *,
    launching: bool = True,
    allocation: Allocation | None = None,
) -> Preview:
    @stage_task("pins")
    def pins() -> Preview:
        with run.timed("pins") as report:
            draft = Preview(run.fleet, request, nodes, surveyed, report, allocation)
            for warning in (*draft.plan.warnings, *(draft.exposure if launching else ())):
                report(Progress(warning, warning=True))
            publish_plan(draft.plan)
            refuse_rejected(surveyed.state(request.name), draft, request, report)
            if request.keep_key and not request.image_only and draft.passes_over_a_key:
                report(Progress(_KEY_KEPT, warning=True))
            models = [f"{model.repo}@{model.commit[:12]}" for model in draft.pins.models]
            image = [f"image {draft.pins.image.digest[:19]}"] if draft.pins.image else []
            report(Progress(", ".join([*models, *image])))
            return draft

    name_the_image(None if request.keep_image else request.recipe.recipe.docker_image)
    return pins()


def move_plan(run: Run, draft: Preview, request: Request, surveyed: Survey, allocation: Allocation) -> None:
    if allocation != allocation_of(draft.plan):
        draft.move_to(allocation)
        publish_plan(draft.plan)
        refuse_rejected(surveyed.state(request.name), draft, request, run.reporter("pins"))
