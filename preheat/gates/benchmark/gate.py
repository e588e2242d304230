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
from preheat.errors import GateFailed, Interrupted, LeaseLost, PreheatError
from preheat.gates.benchmark.subject import subject_of
from preheat.gates.protocol import Breached, Candidate
from preheat.nodes.fleet import Fleet
from preheat.progress import Progress, Report
from preheat.record import Record
from preheat.spec.gates import Benchmark
from preheat.state.benchmarks import save_result, stored_results
from preheat.state.records import Release
from preheat.state.serving import Effort, is_serving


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
            f"{best.concurrency}, median TTFT {number(best.ttft_ms.p50)} ms ({self.verdict.outcome})"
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
        _require_alive(fleet, release)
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
    baseline = _baseline(measurements[0], earlier, previous)
    if release.replica_of and not baseline:
        baseline = _baseline(measurements[0], stored_results(nodes, release.replica_of), previous)
    verdict = judge(measurements, baseline)
    if verdict.outcome == "breached":
        report(Progress(f"measuring again, as {verdict.reason}"))
        measurements.append(sweep.measure())
        verdict = judge(measurements, baseline)
    result = measurements[-1].model_copy(update={"verdict": verdict})
    try:
        save_result(nodes, result)
    except PreheatError as error:
        report(Progress(f"the benchmark's result could not be stored: {error}", warning=True))
    return Judgement(verdict=verdict, result=result, earlier=tuple(earlier))


def _baseline(result: Result, earlier: Sequence[Result], previous: Release | None) -> Result | None:
    """The previous release's undisturbed measurement, its gate's before one that was taken by hand.

    A disturbed one will do for want of that: other clients can only have made it look slower.
    """
    own = [
        one
        for one in reversed(earlier)
        if previous and one.subject.release == previous.id and one.completed and comparable(result, one)
    ]
    return min(own, key=lambda one: (one.disturbed, one.verdict is None), default=None)


def _require_alive(fleet: Fleet, release: Release) -> None:
    liveness = is_serving(fleet, release.plan, Effort.PATIENT)
    if not liveness.serving:
        raise GateFailed(
            f"the engine stopped answering under the benchmark's load: {liveness.reason}",
            node=release.plan.api.node,
            stage="benchmark",
        )
