"""How well one trial meets the goal, and what keeps it from winning."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import geometric_mean

from preheat.bench.gate import judge
from preheat.bench.records import Point
from preheat.spec.gates import Goodput
from preheat.tuning.records import Search, Trial

TIMES = {"ttft_ms": "TTFT", "tpot_ms": "TPOT", "e2e_ms": "request time"}


@dataclass(frozen=True)
class Score:
    value: float | None = None
    """In the goal's unit. It is above zero if there is one."""
    fault: str | None = None
    """Why it cannot win, in a few words."""
    detail: str | None = None

    @property
    def why(self) -> str | None:
        return f"{self.fault} ({self.detail.rstrip('.')})" if self.detail else self.fault


def score_of(search: Search, trial: Trial) -> Score:
    if trial.outcome != "measured" or trial.result is None:
        detail = trial.quality if trial.outcome == "failed quality" else None
        return Score(fault=trial.outcome, detail=detail or trial.diagnosis)
    wanted = _wanted_points(search, trial)
    points = [point for point in trial.result.points if point.label in wanted]
    for point in points:
        if point.failed or not point.completed:
            count = f"{point.failed} of {point.failed + point.completed} requests failed at {point.label}"
            return Score(fault="requests failed", detail=": ".join([count, *list(point.errors)[:1]]))
    if missing := [label for label in wanted if not trial.result.point(label)]:
        said = (warning for warning in trial.result.warnings if warning.startswith(missing[0]))
        return Score(fault="incomplete", detail=next(said, f"{missing[0]}: not measured"))
    score = _by_goal(search, points, trial.gpus)
    floors = trial.result.settings.model_copy(update={"floors": search.floors})
    verdict = judge([trial.result.model_copy(update={"settings": floors})], None)
    return Score(score.value, "below a floor", verdict.reason) if verdict.breaches else score


def merit(search: Search, value: float) -> float:
    """Higher is better, whatever the goal."""
    return 1 / value if search.goal == "latency" else value


def ranked(search: Search) -> list[Trial]:
    """The searched trials that may win, the best first."""
    scored = ((score_of(search, trial), trial) for trial in search.searched)
    fit = [(merit(search, score.value), trial) for score, trial in scored if score.value and not score.fault]
    return [trial for _, trial in sorted(fit, key=lambda pair: -pair[0])]


def generates(search: Search) -> bool:
    """False for an embedder or a reranker, whose rate is in requests."""
    points = [point for trial in search.trials if trial.result for point in trial.result.points]
    return any(point.output_tokens for point in points) or not any(point.completed for point in points)


def unit_of(search: Search) -> str:
    rate = "tokens/s a GPU" if generates(search) else "requests/s a GPU"
    return {"throughput": rate, "latency": "ms a request", "goodput": "good requests/s a GPU"}[search.goal]


def rate_of(point: Point) -> float:
    return point.output_tokens_per_s or point.requests_per_s


def over_limit(point: Point, limits: Goodput) -> str | None:
    for metric, name in TIMES.items():
        limit, time = getattr(limits, metric), getattr(point, metric).p90
        if limit and time and time > limit:
            called = point.ttft_name if metric == "ttft_ms" else name
            return f"p90 {called} is {time:,.0f} ms at {point.label}, and the limit is {limit:,g}"
    return None


def _wanted_points(search: Search, trial: Trial) -> list[str]:
    """Those that the baseline measured, so that every score is of the same work."""
    usable = [each.result for each in (*search.first_runs, trial) if each.result]
    whole = (result for result in usable if result.points and all(point.completed for point in result.points))
    return [point.label for point in next(whole, usable[-1]).points]


def _by_goal(search: Search, points: Sequence[Point], gpus: int) -> Score:
    limits = search.workload.goodput
    breaches = [breach for point in points if (breach := over_limit(point, limits))]
    if search.goal == "latency":
        value = _mean([_request_ms(point) for point in points])
        if breaches:
            return Score(value, "over a limit", breaches[0])
    elif search.goal == "goodput":
        value = _peak(points, [(point.goodput_per_s or 0) / gpus for point in points])
    else:
        value = _peak(points, [0 if over_limit(point, limits) else rate_of(point) / gpus for point in points])
    if value:
        return Score(value)
    return Score(None, "over a limit", breaches[0]) if breaches else Score(fault="incomplete")


def _request_ms(point: Point) -> float:
    """At the length asked for, as an engine that cannot ignore the end of a reply may stop early."""
    if point.ttft_ms.mean is None or point.tpot_ms.mean is None:
        return point.e2e_ms.mean or 0
    return point.ttft_ms.mean + point.tpot_ms.mean * (point.output_len - 1)


def _peak(points: Sequence[Point], rates: Sequence[float]) -> float | None:
    """The best concurrency counts, for each set of lengths."""
    curves = itertools.groupby(zip(points, rates, strict=True), lambda pair: pair[0].lengths)
    return _mean([max(rate for _, rate in curve) for _, curve in curves])


def _mean(values: Sequence[float]) -> float | None:
    return geometric_mean(values) if values and min(values) > 0 else None
