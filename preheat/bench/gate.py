"""Judges a measurement against its floors and against an earlier one. Nothing here sends a request."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from preheat.bench.records import Breach, Point, Result, Verdict
from preheat.bench.workload import same_workload
from preheat.spec.gates import Floor

# A request that took less than this much longer says more about the scheduler than about the engine.
_NOISE_MS = 25.0
_LAG_WEIGHT = 4
_SAME_LENGTH = 0.1
_NAMES = {
    "output_tokens_per_s": ("output throughput", "tokens/s"),
    "requests_per_s": ("throughput", "requests/s"),
    "goodput_per_s": ("goodput", "requests/s"),
    "ttft_ms": ("median {ttft}", "ms"),
    "tpot_ms": ("median TPOT", "ms"),
}


def comparable(one: Result, other: Result) -> bool:
    """Another model, or other hardware, is not a regression."""
    return same_workload(one.settings, other.settings) and all(
        getattr(one.subject, name) == getattr(other.subject, name)
        for name in ("model", "hardware", "gpu_model", "gpus")
    )


def judge(measurements: Sequence[Result], baseline: Result | None, first: Result | None = None) -> Verdict:
    """A breach stands only if every measurement shows it. `first` began the line of releases like this."""
    verdict = _judge(measurements, baseline)
    if first is None:
        return verdict
    if first is not baseline and not verdict.breaches:
        further = _judge(measurements, first)
        if further.breaches:
            lead = f"against release {first.subject.release}, the first with this recipe"
            verdict = further.model_copy(update={"reason": f"{lead}, {further.reason}"})
        elif verdict.outcome == "baseline":
            verdict = further
    return verdict.model_copy(update={"reference": first.subject.release})


def _judge(measurements: Sequence[Result], baseline: Result | None) -> Verdict:
    latest, against = measurements[-1], baseline.subject.release if baseline else None
    found = [_breaches(result, baseline) for result in measurements]
    standing = [breach for key, breach in found[-1].items() if all(key in earlier for earlier in found)]
    certain = tuple(breach for breach in standing if not _is_doubtful(breach, measurements))
    if certain:
        more = f", and {len(certain) - 1} more" if len(certain) > 1 else ""
        reason = certain[0].message + more
        return Verdict(outcome="breached", reason=reason, compared_with=against, breaches=certain)
    if latest.disturbed:
        return Verdict(outcome="inconclusive", reason="other clients had requests in flight")
    if standing:
        return Verdict(outcome="inconclusive", reason=f"noise may explain why {standing[0].message}")
    if not latest.completed:
        return Verdict(outcome="inconclusive", reason="no request of the benchmark succeeded")
    if baseline is None:
        return Verdict(outcome="baseline", reason="no earlier release was measured on this workload")
    allowed = latest.settings.max_regression
    return Verdict(
        outcome="passed", reason=f"within {allowed:.0%} of release {against}", compared_with=against
    )


def _is_doubtful(breach: Breach, measurements: Sequence[Result]) -> bool:
    points = filter(None, (result.point(breach.point) for result in measurements))
    return any(result.disturbed for result in measurements) or any(point.saturated for point in points)


def _breaches(result: Result, baseline: Result | None) -> dict[tuple[str, str, float], Breach]:
    found: list[Breach] = []
    for point in result.points:
        for floor in result.settings.floors:
            found += _below_floor(point, floor)
        before = baseline.point(point.label) if baseline else None
        if before and before.completed:
            found += _regressions(point, before, result.settings.max_regression)
    return {(breach.point, breach.metric, breach.limit): breach for breach in found}


def figure(point: Point, metric: str) -> float | None:
    """A rate, or the median of a time."""
    value: float | None = getattr(point, metric).p50 if metric.endswith("_ms") else getattr(point, metric)
    return value


def _named(metric: str, point: Point) -> tuple[str, str]:
    name, unit = _NAMES[metric]
    return name.format(ttft=point.ttft_name), unit


def _is_worse(metric: str, value: float, limit: float) -> bool:
    return value > limit if metric.endswith("_ms") else value < limit


def _below_floor(point: Point, floor: Floor) -> Iterator[Breach]:
    if floor.concurrency not in (None, point.concurrency):
        return
    for metric in _NAMES:
        name, unit = _named(metric, point)
        value, limit = figure(point, metric), getattr(floor, metric, None)
        if value is not None and limit and _is_worse(metric, value, limit):
            message = f"{name} is {value:,.1f} {unit} at {point.label}, and the recipe's limit is {limit:,g}"
            yield Breach(point=point.label, metric=metric, measured=value, limit=limit, message=message)


def _regressions(point: Point, before: Point, allowed: float) -> Iterator[Breach]:
    noise_ms = _NOISE_MS + _LAG_WEIGHT * (point.client.lag_ms if point.client else 0)
    for metric, added_ms in _added_time(point, before).items():
        value, previous = figure(point, metric), figure(before, metric)
        if value is None or not previous or allowed == 1 or added_ms < noise_ms:
            continue
        limit = previous / (1 - allowed) if metric.endswith("_ms") else previous * (1 - allowed)
        if _is_worse(metric, value, limit):
            name, unit = _named(metric, point)
            message = (
                f"{name} went from {previous:,.1f} to {value:,.1f} {unit} "
                f"({value / previous - 1:+.0%}) at {point.label}"
            )
            yield Breach(
                point=point.label,
                metric=metric,
                measured=value,
                limit=limit,
                previous=previous,
                message=message,
            )


def _added_time(point: Point, before: Point) -> dict[str, float]:
    """The metrics that can be compared, each with the milliseconds that its change adds to a request."""
    throughput = "output_tokens_per_s" if before.output_tokens else "requests_per_s"
    if not point.completed:
        return {throughput: float("inf")}
    length, length_before = point.output_tokens / point.completed, before.output_tokens / before.completed
    added = {}
    # Where an engine lacks ignore_eos, replies end early and throughput follows their length.
    if abs(length - length_before) <= _SAME_LENGTH * length_before:
        longer = (point.e2e_ms.mean or 0) - (before.e2e_ms.mean or 0)
        added[throughput] = float("inf") if point.failed > before.failed else longer
    added["tpot_ms"] = ((point.tpot_ms.p50 or 0) - (before.tpot_ms.p50 or 0)) * max(length - 1, 0)
    # With more streams, TTFT is mostly the luck of the queue.
    if point.concurrency == 1:
        added["ttft_ms"] = (point.ttft_ms.p50 or 0) - (before.ttft_ms.p50 or 0)
    return added
