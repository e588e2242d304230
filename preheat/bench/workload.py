"""The points that a [benchmark] table asks for."""

from __future__ import annotations

import itertools

from preheat.bench.records import LoadShape
from preheat.spec.gates import Benchmark

_DEFAULT_TIME_LIMIT = 60.0
_FEWEST_REQUESTS, _MOST_REQUESTS = 8, 4096


def shapes_of(settings: Benchmark) -> list[LoadShape]:
    """Concurrency changes fastest, so that each run of points is one curve."""
    axes = (settings.input_len, settings.output_len, settings.prefix_len, settings.concurrency)
    return [
        LoadShape(
            concurrency=streams,
            input_len=new,
            output_len=output,
            prefix_len=cached,
            requests=_request_count(settings, streams),
        )
        for new, output, cached, streams in itertools.product(*(sorted(set(axis)) for axis in axes))
    ]


def _request_count(settings: Benchmark, streams: int) -> int:
    """The default passes through every row of the SGLang cookbook's table."""
    usual = max(min(2 * streams, _MOST_REQUESTS), _FEWEST_REQUESTS, streams)
    return settings.requests or settings.requests_by_concurrency.get(streams, usual)


def time_limit_of(settings: Benchmark) -> float | None:
    """A deploy that asked for no workload stays short on a slow engine. One that did gets all of it."""
    if settings.time_limit is None and shapes_of(settings) == shapes_of(Benchmark()):
        return _DEFAULT_TIME_LIMIT
    return settings.time_limit


def same_workload(one: Benchmark, other: Benchmark) -> bool:
    drawing = ("tool", "dataset", "range_ratio", "flush_cache", "seed")
    return shapes_of(one) == shapes_of(other) and all(
        getattr(one, name) == getattr(other, name) for name in drawing
    )
