"""What an engine says of its load, in the same terms for every engine."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from preheat.record import Record

Labels = Mapping[str, str]


class Counters(Record):
    """One server at one moment. None is what it does not tell. Totals count from its start."""

    running: float | None = None
    queued: float | None = None
    kv_cache_used: float | None = None
    """From 0 to 1."""
    requests: float | None = None
    """Those that have ended."""
    prompt_tokens: float | None = None
    output_tokens: float | None = None
    unfinished_tokens: float = 0
    """Generated, where `output_tokens` counts them only when their request ends."""
    first_tokens: float | None = None
    ttft_seconds: float | None = None
    """Summed over `first_tokens`."""
    ttft_buckets: dict[str, float] = {}  # noqa: RUF012
    """How many of `first_tokens` took no longer than each number of seconds. The last is `+Inf`."""
    timed_tokens: float | None = None
    decode_seconds: float | None = None
    """Summed over `timed_tokens`."""


@dataclass(frozen=True)
class Scrape:
    """A server's /metrics, and the JSON of its other routes."""

    series: Sequence[tuple[str, Labels, float]]
    documents: Mapping[str, Any] = field(default_factory=dict)
    copies: tuple[str, ...] = ()

    def total(self, name: str, **labels: str) -> float | None:
        apart: dict[frozenset[tuple[str, str]], float] = {}
        for own, value in self._named(name, labels):
            key = frozenset(pair for pair in own.items() if pair[0] not in self.copies)
            apart[key] = max(value, apart.get(key, value))
        return known_sum(apart.values())

    def greatest(self, *names: str) -> float | None:
        return known_max(value for name in names for _, value in self._named(name, {}))

    def buckets(self, histogram: str) -> dict[str, float]:
        name = f"{histogram}_bucket"
        bounds = {own["le"] for own, _ in self._named(name, {}) if "le" in own}
        return {bound: self.total(name, le=bound) or 0 for bound in sorted(bounds, key=float)}

    def without(self, label: str, value: str) -> Scrape:
        return replace(self, series=[each for each in self.series if each[1].get(label) != value])

    def _named(self, name: str, wanted: Labels) -> list[tuple[Labels, float]]:
        return [(own, n) for each, own, n in self.series if each == name and wanted.items() <= own.items()]


@dataclass(frozen=True)
class Meter:
    """How to read an engine's load."""

    read: Callable[[Scrape], Counters]
    histograms: tuple[str, ...] = ()
    """Those whose buckets it reads. The others' are most of a page, and never leave the node."""
    routes: tuple[str, ...] = ()
    """Paths that give JSON. The first that answers is used."""
    copies: tuple[str, ...] = ()
    """Series that differ only in these labels count the same thing, and are not added."""

    def counters(self, lines: Iterable[str], documents: Mapping[str, Any]) -> Counters:
        series = [each for line in lines for each in _parsed(line)]
        return self.read(Scrape(series, documents, self.copies))


def known_sum(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return sum(known) if known else None


def known_max(values: Iterable[float | None]) -> float | None:
    return max((value for value in values if value is not None), default=None)


def _parsed(line: str) -> list[tuple[str, Labels, float]]:
    from prometheus_client.parser import text_string_to_metric_families

    with contextlib.suppress(ValueError, IndexError):
        samples = [each for family in text_string_to_metric_families(line) for each in family.samples]
        return [(each.name, each.labels, each.value) for each in samples if math.isfinite(each.value)]
    return []
