"""Whether an engine's latencies are slow for its recipe's limits, or for its own benchmark. Pure."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

from preheat.bench.records import Point
from preheat.record import Record
from preheat.spec.gates import Benchmark
from preheat.state.load import Load

_NAMES = {
    "ttft_ms": "the time to the first token",
    "tpot_ms": "the time per output token",
    "e2e_ms": "the time of a request",
}
# Clients' requests are not the benchmark's, so the allowance is wider than a deploy's.
_SLOWER = 1.5
_NOISE_MS = {"ttft_ms": 100.0, "tpot_ms": 2.0}
# Longer prompts than this many times the benchmark's are more load, however few they are.
_LONGER = 2
_ENOUGH_REPLIES = 5
_ENOUGH_TOKENS = 200
_CLEAR_OF_A_LIMIT = 0.9
_ROUNDS_TO_WARN = 3
_ROUNDS_TO_CLEAR = 5


@dataclass(frozen=True)
class Reading:
    """A mean latency, beside the most that it may be."""

    metric: str
    measured_ms: float
    limit_ms: float
    against: str
    stated: bool

    @property
    def is_slow(self) -> bool:
        return self.measured_ms > self.limit_ms

    def __str__(self) -> str:
        return f"{_NAMES[self.metric]} is {self.measured_ms:,.1f} ms, and {self.against}"


class Streak(Record):
    """One slow minute is no fault, and one good minute is no cure."""

    slow_rounds: int = 0
    good_rounds: int = 0
    cause: str | None = None
    """Set while it counts as slow."""

    def after(self, readings: Sequence[Reading]) -> Self:
        """A round that can tell nothing changes nothing."""
        if not readings:
            return self
        if slow := [each for each in readings if each.is_slow]:
            rounds = self.slow_rounds + 1
            worst = {each.metric: each for each in sorted(slow, key=lambda each: each.stated)}
            is_fault = self.cause or rounds >= _ROUNDS_TO_WARN
            return type(self)(
                slow_rounds=rounds, cause="; ".join(map(str, worst.values())) if is_fault else None
            )
        is_good = all(each.measured_ms <= each.limit_ms * _CLEAR_OF_A_LIMIT for each in readings)
        rounds = self.good_rounds + 1 if is_good else 0
        return type(self)(good_rounds=rounds, cause=None if rounds >= _ROUNDS_TO_CLEAR else self.cause)


def has_limits(settings: Benchmark) -> bool:
    return any(getattr(each, name, None) for each in (settings.goodput, *settings.floors) for name in _NAMES)


def is_of_clients(load: Load) -> bool:
    """Whether its means rest on more than supervision's own request and a stray one."""
    return load.first_tokens >= _ENOUGH_REPLIES or (not load.ttft_s and load.timed_tokens >= _ENOUGH_TOKENS)


def readings_of(
    load: Load, settings: Benchmark, points: Sequence[Point], generates: bool = True
) -> list[Reading]:
    """What an embedder or a reranker reports as its first token is its whole reply."""
    measured = {name: value for name, value in _latencies_ms(load).items() if value}
    found = [
        *_against_limits(load, measured, settings),
        *_against_benchmark(load, measured, settings, points),
    ]
    return found if generates else [replace(each, metric="e2e_ms") for each in found]


def _latencies_ms(load: Load) -> dict[str, float]:
    ttft, tpot = 1000 * (load.ttft_s or 0), 1000 * (load.tpot_s or 0)
    whole = ttft + tpot * load.timed_tokens / load.first_tokens if load.first_tokens else 0
    return {"ttft_ms": ttft, "tpot_ms": tpot, "e2e_ms": whole}


def _streams(load: Load) -> int:
    """Those in flight at the end, or on average by Little's law, whichever is more."""
    seconds = (load.ttft_s or 0) * load.first_tokens + (load.tpot_s or 0) * load.timed_tokens
    average = round(seconds / load.window_s) if load.window_s else 0
    return max(average, (load.running or 0) + (load.queued or 0) + 1)


def _against_limits(load: Load, measured: dict[str, float], settings: Benchmark) -> Iterator[Reading]:
    floors = [
        floor for floor in settings.floors if not floor.concurrency or _streams(load) <= floor.concurrency
    ]
    for metric, value in measured.items():
        limits = filter(None, (getattr(each, metric, None) for each in (settings.goodput, *floors)))
        if limit := min(limits, default=None):
            yield Reading(metric, value, limit, f"the recipe's limit is {limit:,g} ms", stated=True)


def _against_benchmark(
    load: Load, measured: dict[str, float], settings: Benchmark, points: Sequence[Point]
) -> Iterator[Reading]:
    point = _lightest_point_above(load, points) if settings.max_regression < 1 else None
    if point is None:
        return
    for metric, noise in _NOISE_MS.items():
        if metric in measured and (was := getattr(point, metric).p50):
            limit = max(was * _SLOWER, was / (1 - settings.max_regression), was + noise)
            against = f"its benchmark had {was:,.1f} ms at {point.label}"
            yield Reading(metric, measured[metric], limit, against, stated=False)


def _lightest_point_above(load: Load, points: Sequence[Point]) -> Point | None:
    """None under more load than was measured, which may be as slow as it likes."""
    prompt = (load.prompt_tokens_per_s or 0) * (load.window_s or 0) / max(load.first_tokens, 1)
    above = [
        point
        for point in points
        if point.concurrency >= _streams(load) and prompt <= _LONGER * (point.input_len + point.prefix_len)
    ]
    return min(above, key=lambda point: (point.concurrency, point.input_len + point.prefix_len), default=None)
