"""Evaluate a release, and ask again before holding a breach against it."""

from __future__ import annotations

from pydantic import Field, computed_field

from preheat.bench.endpoint import Endpoint
from preheat.gates.benchmark.subject import subject_of
from preheat.gates.protocol import Breached, require_alive
from preheat.nodes.fleet import Fleet
from preheat.progress import Progress, Report
from preheat.quality.evaluator import Evaluator
from preheat.quality.judge import behind, judge, merged
from preheat.quality.records import Evaluation, Verdict
from preheat.quality.tables import examples_in_words, scores_in_words
from preheat.record import Record
from preheat.state.records import Release


class Judgement(Record):
    verdict: Verdict
    prompts: int = 0
    seconds: float = 0.0
    evaluation: Evaluation | None = Field(default=None, exclude=True)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def summary(self) -> str:
        scores = scores_in_words(self.verdict.scores)
        return f"{self.verdict.outcome}: {self.verdict.reason}" + (f" ({scores})" if scores else "")

    def breach(self, hint: str | None = None) -> Breached:
        verdict = self.verdict
        others = [each.message for each in verdict.breaches[1:]]
        error = Breached(
            f"the answers failed twice: {verdict.reason}",
            hint=hint,
            log="\n\n".join(filter(None, ["\n".join(others), examples_in_words(verdict)])) or None,
        )
        error.drifted = verdict.only_differs
        error.results = {"quality": self.model_dump(mode="json")}
        return error


SKIPPED = Judgement(verdict=Verdict(outcome="skipped", reason="the recipe turns the quality gate off"))


def evaluator_of(fleet: Fleet, release: Release, report: Report) -> Evaluator:
    plan = release.plan
    return Evaluator(
        Endpoint.of(fleet.node(plan.api.node), plan),
        subject_of(release),
        plan.quality,
        report,
        release.recipe.cases,
        tools=plan.api.tools if plan.warmup.tools is None else plan.warmup.tools,
        request_timeout=plan.warmup.request_timeout,
    )


def measure_and_judge(
    fleet: Fleet, release: Release, reference: Evaluation | None, strict: bool, report: Report
) -> Judgement:
    """It raises only for an engine that has stopped answering."""
    evaluator = evaluator_of(fleet, release, report)
    measurements = [evaluator.evaluate()]
    verdict = judge(measurements, reference, evaluator.settings, strict)
    if verdict.breaches:
        report(Progress(f"asking again, as {verdict.reason}"))
        measurements.append(evaluator.evaluate(only=behind(measurements[0], verdict.breaches)))
        verdict = judge(measurements, reference, evaluator.settings, strict)
    whole = merged(measurements).model_copy(update={"verdict": verdict})
    if whole.timed_out or any(reply.failed for reply in whole.replies.values()):
        require_alive(fleet, release, "the quality gate's requests", "quality")
    seconds = round(sum(each.seconds for each in measurements), 2)
    return Judgement(verdict=verdict, prompts=len(whole.replies), seconds=seconds, evaluation=whole)


def announce(judgement: Judgement, report: Report) -> None:
    verdict = judgement.verdict
    for warning in verdict.warnings:
        report(Progress(warning, warning=True))
    if verdict.changes or verdict.outcome == "inconclusive":
        lead = "the answers have changed" if verdict.changes else "the quality gate is inconclusive"
        report(Progress(f"{lead}: {verdict.reason}", warning=True))
    elif not verdict.breaches:
        report(Progress(f"{verdict.outcome}: {verdict.reason}"))
