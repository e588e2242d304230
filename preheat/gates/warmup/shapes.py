"""Sends each prompt length at each concurrency until it stops getting faster."""

from __future__ import annotations

import time
from dataclasses import dataclass

from preheat.bench.dialect import Dialect, dialect_of
from preheat.bench.endpoint import Endpoint, is_too_long
from preheat.bench.load import send_load
from preheat.bench.records import LoadShape
from preheat.progress import Progress, Report
from preheat.spec.gates import Benchmark, Warmup

_SETTLED_SHARE = 0.75
_NOISE_S = 0.1
_REPORT_EVERY = 3.0


@dataclass(frozen=True)
class Warmed:
    label: str
    rounds: int
    settled: bool
    best_s: float


def warm_shapes(endpoint: Endpoint, settings: Warmup, context: int | None, report: Report) -> list[Warmed]:
    if not settings.rounds:
        return []
    dialect = dialect_of(endpoint, settings.request_timeout)
    warmed: list[Warmed] = []
    left, seconds_a_token = settings.time_limit, 0.0
    shapes, said_at = _shapes(settings, dialect, context), time.monotonic()
    report(Progress("warming prompt lengths and concurrencies"))
    for number, shape in enumerate(shapes, 1):
        # The best round is the one without compiling, and it takes two to see that a shape has settled.
        if 2 * seconds_a_token * _tokens(shape) > left:
            report(Progress(f"the engine is too slow to warm {shape.label} within warmup.time_limit"))
            break
        if time.monotonic() - said_at > _REPORT_EVERY:
            said_at = time.monotonic()
            report(Progress(f"warming {shape.label} ({number} of {len(shapes)})"))
        one = _warm(endpoint, dialect, shape, settings)
        if one is None:
            break
        warmed.append(one)
        left, seconds_a_token = left - 2 * one.best_s, one.best_s / _tokens(shape)
    return warmed


def _shapes(settings: Warmup, dialect: Dialect, context: int | None) -> list[LoadShape]:
    output = min(settings.max_tokens, context // 2) if context else settings.max_tokens
    lengths = set(settings.prompt_lengths)
    if context:
        # A word may be more than one token, and a server may keep a few places for itself.
        room = context - output - 8 if dialect.prompts == "ids" else (context - output) * 3 // 4
        lengths = {max(min(length, room), 1) for length in lengths}
    shapes = [
        LoadShape(concurrency=streams, input_len=length, output_len=output, requests=streams)
        for length in sorted(lengths)
        for streams in sorted(set(settings.concurrency))
    ]
    return sorted(shapes, key=_tokens)


def _tokens(shape: LoadShape) -> int:
    return shape.concurrency * (shape.input_len + shape.output_len)


def _warm(endpoint: Endpoint, dialect: Dialect, shape: LoadShape, settings: Warmup) -> Warmed | None:
    """None when the prompts are longer than a limit that the server did not tell."""
    times: list[float] = []
    for number in range(1, settings.rounds + 1):
        load = send_load(endpoint, dialect, shape, Benchmark(request_timeout=settings.request_timeout))
        if load.failed:
            error = next(iter(load.errors))
            if is_too_long(error):
                return None
            what = f"{load.failed} of {shape.requests} requests at {shape.label}"
            raise endpoint.failure(what, error, load.timed_out)
        if times and load.seconds > min(times) * _SETTLED_SHARE - _NOISE_S:
            return Warmed(shape.label, number, settled=True, best_s=min(*times, load.seconds))
        times.append(load.seconds)
    return Warmed(shape.label, settings.rounds, settled=False, best_s=min(times))
