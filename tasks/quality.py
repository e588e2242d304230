"""Evaluating a service that serves, and what any judgement of answers leaves in Prefect."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import Any

from preheat.errors import GateFailed, NodeUnreachable
from preheat.gates.benchmark.subject import lineage_of
from preheat.gates.quality.gate import concluded
from preheat.gates.quality.measuring import Judgement
from preheat.gates.quality.references import References
from preheat.progress import Progress, Report
from preheat.quality.tables import drift_grid, example_grid, scores_grid
from preheat.state.records import OWN, Release, ServiceState
from preheat.state.serving import Effort, is_serving
from preheat.state.survey import Survey
from preheat.tasks.defining import stage_task
from preheat.tasks.in_time import publish_markdown
from preheat.tasks.markdown import inline, table
from preheat.tasks.publishing import artifact_key
from preheat.tasks.run import Run


def evaluate_serving(run: Run, surveyed: Survey, release: Release, accepting: bool = False) -> Judgement:
    """Raises for a breach. Nothing is stopped."""

    @stage_task("evaluate")
    def evaluate() -> Judgement:
        with run.timed("quality") as report:
            judgement = _references(run, surveyed, release, report).judge(release, accepting)
            publish_judgement(judgement, report)
            return concluded(judgement, report)

    return evaluate()


def evaluate_replicas(run: Run, surveyed: Survey, releases: Sequence[Release]) -> Judgement:
    """The first one's judgement. A failure names every replica that failed, and tells of the first."""
    judgements, failures = [], {}
    for release in releases:
        try:
            with run.about(release.plan.service) if release.replica_of else contextlib.nullcontext():
                judgements.append(evaluate_serving(run, surveyed, release))
        except GateFailed as error:
            failures[release.plan.service] = error
    for first in failures.values():
        if len(releases) > 1:
            first.message = f"replica{'s' * (len(failures) > 1)} {' and '.join(failures)}: {first.message}"
        again = run.fleet.command("start", releases[0].plan.command_name, "--force")
        first.hint = f"If it has gone wrong while it ran, `{again}` relaunches it. {first.hint or ''}".strip()
        raise run.failed(first, releases[0])
    return judgements[0]


def take_reference(run: Run, surveyed: Survey, serving: Release, settings: Release) -> None:
    """From a release that has none, while it still serves. It is asked as `settings` will be."""
    quality = settings.plan.quality
    plan = serving.plan.model_copy(update={"quality": quality})
    loaded = serving.recipe.model_copy(update={"cases": settings.recipe.cases})
    release = serving.model_copy(update={"plan": plan, "recipe": loaded})
    if not (quality.enabled and surveyed.runs(serving)):
        return

    @stage_task("reference")
    def take() -> None:
        with run.timed("reference") as report:
            try:
                verdict = _references(run, surveyed, release, report).judge(release).verdict
            except (GateFailed, NodeUnreachable) as error:
                report(Progress(f"release {serving.id} gave no reference: {error}", warning=True))
                return
            how = run.fleet.command("eval", serving.plan.command_name)
            failing = f"release {serving.id}, which serves, fails the quality gate (`{how}` shows how)"
            lead = failing if verdict.breaches else verdict.outcome
            report(Progress(f"{lead}: {verdict.reason}", warning=bool(verdict.breaches)))

    lacking = _references(run, surveyed, release, run.reporter("reference")).lacks_answers(release)
    if lacking and is_serving(run.fleet, serving.plan, Effort.ONCE).serving:
        take()


def check_unchanged(run: Run, surveyed: Survey, release: Release, accepts: bool) -> dict[str, Any] | None:
    """A deploy that restarts nothing takes a reference only if there is none, or if it is told to."""
    if accepts and release.plan.quality.enabled:
        return evaluate_serving(run, surveyed, release, accepting=True).model_dump(mode="json")
    take_reference(run, surveyed, release, release)
    return None


def with_reference(
    run: Run, surveyed: Survey, state: ServiceState, target: Release, accepts: bool
) -> Release:
    """The release, with what the gates will hold it to. It is journalled, so a later run knows too."""
    reference = None
    if target.plan.quality.enabled:
        if state.serving:
            take_reference(run, surveyed, state.serving, target)
        reference = _references(run, surveyed, target, run.reporter("reference")).for_new(target, state)
        if reference == OWN and state.current and lineage_of(state.current) == lineage_of(target):
            said = f"release {state.current.id} has given no answers to compare with, so no drift can be seen"
            run.reporter("reference")(Progress(said, warning=True))
    return target.model_copy(update={"reference": reference, "accepts_drift": accepts})


def _references(run: Run, surveyed: Survey, release: Release, report: Report) -> References:
    nodes = run.fleet.nodes(name for name in surveyed.views if name not in surveyed.unreachable)
    return References(run.fleet, nodes, release.replica_of or release.plan.service, report)


def publish_judgement(judgement: Judgement, report: Report) -> None:
    verdict, evaluation = judgement.verdict, judgement.evaluation
    if evaluation is None:
        return
    said = [verdict.reason, *(each.message for each in (*verdict.breaches, *verdict.changes)[1:])]
    parts = [f"# Answers of {inline(evaluation.subject.name)}: {verdict.outcome}"]
    parts.append("\n".join(f"- {inline(each)}" for each in (*said, *verdict.warnings)))
    parts += [table(grid) for grid in (drift_grid(verdict), scores_grid(verdict)) if grid.rows]
    if verdict.worst:
        parts += ["## The worst prompts", *(table(example_grid(each)) for each in verdict.worst)]
    key = artifact_key("quality", evaluation.subject.service or "")
    publish_markdown(key, f"Quality: {verdict.outcome}", "\n\n".join(parts))
