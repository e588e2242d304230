"""The benchmark gate: measure a release, and measure it again before holding a breach against it."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from pydantic import Field, computed_field

from preheat.bench.endpoint import Endpoint
from preheat.bench.engine_tool import EngineTool
from preheat.bench.gate import comparable, judge
from preheat.bench.records import Result, Verdict
from preheat.bench.sweep import Sweep
from preheat.bench.tables import number
from preheat.bench.traffic import traffic_of
from preheat.bench.workload import time_limit_of
from preheat.errors import Interrupted, LeaseLost, PreheatError
from preheat.gates.benchmark.subject import lineage_of, subject_of
from preheat.gates.protocol import Breached, Candidate, require_alive
from preheat.nodes.fleet import Fleet
from preheat.progress import Progress, Report
from preheat.record import Record
from preheat.spec.gates import Benchmark
from preheat.state.benchmarks import save_result, stored_results
from preheat.state.records import Release


class Judgement(Record):
    verdict: Verdict
    result: Result | None = None
    earlier: tuple[Result, ...] = Field(default=(), exclude=True)
    """The service's stored results, oldest first."""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def summary(self) -> str:
        points = [point for point in (self.result.points if self.result else ()) if point.completed]
        if not points:
            return f"{self.verdict.outcome}: {self.verdict.reason}"
        best = max(points, key=lambda point: (point.output_tokens_per_s, point.requests_per_s))
        rate = best.output_tokens_per_s or best.requests_per_s
        return (
            f"{number(rate)} {'tokens' if best.output_tokens else 'requests'}/s at concurrency "
            f"{best.concurrency}, median {best.ttft_name} {number(best.ttft_ms.p50)} ms "
            f"({self.verdict.outcome})"
        )


@dataclass(frozen=True)
class BenchmarkGate:
    publish: Callable[[Result, Sequence[Result], Report], None] = lambda *_: None
    """Is shown each result with the earlier ones, whatever the verdict."""
    name = "benchmark"
    boots = False

    def check(self, candidate: Candidate, report: Report) -> Judgement:
        """Raises for a breach that a second measurement confirmed."""
        fleet, release = candidate.fleet, candidate.release
        judgement = candidate.during(
            lambda say: judge_release(fleet, release, candidate.previous, say, candidate.stores),
            report,
            math.inf,
            "",
        )
        if judgement.result:
            for warning in judgement.result.warnings:
                report(Progress(warning, warning=True))
            self.publish(judgement.result, judgement.earlier, report)
        candidate.require_ranks()
        verdict = judgement.verdict
        if verdict.outcome == "breached":
            raise Breached(
                f"the benchmark failed twice: {verdict.reason}",
                hint=(
                    f"`preheat compare {release.replica_of or release.plan.service}` shows what changed. "
                    "To accept it, deploy with --force --no-bench, or change the limits under [benchmark]."
                ),
                log="\n".join(breach.message for breach in verdict.breaches[1:]) or None,
            )
        doubtful = verdict.outcome == "inconclusive"
        report(
            Progress(f"{'the benchmark is ' * doubtful}{verdict.outcome}: {verdict.reason}", warning=doubtful)
        )
        return judgement


def sweep_of(fleet: Fleet, release: Release, settings: Benchmark, report: Report) -> Sweep:
    plan, tool = release.plan, None
    if settings.tool == "engine" and EngineTool.exists_for(plan):
        tool = EngineTool.of(fleet, plan)
    elif settings.tool == "engine":
        report(Progress(f"{plan.engine} has no benchmark for this model, so preheat's is used", warning=True))
        settings = settings.model_copy(update={"tool": "preheat"})
    endpoint = Endpoint.of(fleet.node(plan.api.node), plan)
    return Sweep(endpoint, subject_of(release), settings, lambda: traffic_of(fleet, plan), report, tool)


def judge_release(
    fleet: Fleet, release: Release, previous: Release | None, report: Report, stores: Sequence[str] = ()
) -> Judgement:
    """Stores what it measured. It raises only for an engine that the load brought down."""
    if not release.plan.benchmark.enabled:
        return Judgement(verdict=Verdict(outcome="skipped", reason="the recipe turns the benchmark off"))
    try:
        judgement = _measure_and_judge(fleet, release, previous, report, stores)
    except (Interrupted, LeaseLost):
        raise
    except PreheatError as error:
        judgement = Judgement(verdict=Verdict(outcome="inconclusive", reason=f"it could not run: {error}"))
    if judgement.result is None or any(point.failed for point in judgement.result.points):
        require_alive(fleet, release, "the benchmark's load", "benchmark")
    return judgement


def _measure_and_judge(
    fleet: Fleet, release: Release, previous: Release | None, report: Report, stores: Sequence[str]
) -> Judgement:
    plan = release.plan
    settings = plan.benchmark.model_copy(update={"time_limit": time_limit_of(plan.benchmark)})
    sweep = sweep_of(fleet, release, settings, report)
    measurements = [sweep.measure()]
    before = [name for name in (previous.plan.nodes if previous else ()) if name in fleet.cluster.node_names]
    nodes = fleet.nodes(dict.fromkeys([*plan.nodes, *(stores or before)]))
    earlier = stored_results(nodes, plan.service)
    previous_id = previous.id if previous else None
    known, baseline = earlier, _baseline(measurements[0], earlier, previous_id)
    if release.replica_of and not baseline:
        known = stored_results(nodes, release.replica_of)
        baseline = _baseline(measurements[0], known, previous_id)
    first = None if release.accepts_drift else first_of_its_line(measurements[0], known, previous, baseline)
    verdict = judge(measurements, baseline, first)
    if verdict.outcome == "breached":
        report(Progress(f"measuring again, as {verdict.reason}"))
        measurements.append(sweep.measure())
        verdict = judge(measurements, baseline, first)
    result = measurements[-1].model_copy(update={"verdict": verdict})
    try:
        save_result(nodes, result)
    except PreheatError as error:
        report(Progress(f"the benchmark's result could not be stored: {error}", warning=True))
    return Judgement(verdict=verdict, result=result, earlier=tuple(earlier))


def _baseline(result: Result, earlier: Sequence[Result], release: str | None) -> Result | None:
    """A release's undisturbed measurement, its gate's before one that was taken by hand.

    A disturbed one will do for want of that: other clients can only have made it look slower.
    """
    own = [
        one
        for one in reversed(earlier)
        if release and one.subject.release == release and one.completed and comparable(result, one)
    ]
    return min(own, key=lambda one: (one.disturbed, one.verdict is None), default=None)


def first_of_its_line(
    result: Result, earlier: Sequence[Result], previous: Release | None, baseline: Result | None
) -> Result | None:
    """The measurement of the first release with these weights and this recipe, so that losses cannot add up.

    Each verdict names that release. One that was deployed without the gate starts the line anew.
    """
    lineage = result.subject.lineage
    if previous and lineage_of(previous) == lineage:
        latest = baseline
    else:
        alike = (
            one for one in reversed(earlier) if one.subject.lineage == lineage and comparable(result, one)
        )
        latest = next((one for one in alike if not (one.verdict and one.verdict.breaches)), None)
    named = latest.verdict.reference if latest and latest.verdict else None
    return _baseline(result, earlier, named) or latest
