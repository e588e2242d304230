"""The summary of a list of times. It runs on the node, as a large load has millions of token gaps."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import TypedDict


class Measured(TypedDict, total=False):
    """What a load came to, whichever tool sent it."""

    samples: Sequence[Sequence[float]]
    itl_ms: dict[str, float]
    seconds: float
    failed: int
    errors: dict[str, int]
    timed_out: bool
    uncounted: bool
    client: dict[str, float]


def spread_ms(seconds: Iterable[float]) -> dict[str, float]:
    """Percentiles interpolate between neighbours, as NumPy's do in the engines' own tools."""
    ordered = sorted(seconds)
    if not ordered:
        return {}

    def percentile(share: float) -> float:
        place = share * (len(ordered) - 1)
        low, high = ordered[math.floor(place)], ordered[math.ceil(place)]
        return low + (high - low) * (place % 1)

    mean = math.fsum(ordered) / len(ordered)
    figures = {"mean": mean, "p50": percentile(0.5), "p90": percentile(0.9), "p99": percentile(0.99)}
    return {name: round(value * 1000, 3) for name, value in figures.items()}
