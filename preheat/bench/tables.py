"""Results as rows of plain text, for the terminal, the HTML report and Prefect's artifacts alike."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from preheat.bench.comparison import METRICS, Comparison
from preheat.bench.records import Point, Result


@dataclass(frozen=True)
class Grid:
    heads: tuple[str, ...]
    rows: tuple[tuple[str, ...], ...]
    text_columns: int
    """How many columns, from the left, hold words. The rest hold numbers."""


def number(value: float | None) -> str:
    if value is None:
        return "-"
    return (
        f"{value:,.0f}" if value >= 1000 or not value else f"{value:.1f}" if value >= 10 else f"{value:.2f}"
    )


def short_digest(digest: str | None) -> str:
    return (digest or "").rpartition(":")[2][:12]


def points_grid(result: Result) -> Grid:
    good = any(point.goodput_per_s is not None for point in result.points)

    def row(point: Point) -> tuple[str, ...]:
        times = (point.ttft_ms.p50, point.ttft_ms.p99, point.tpot_ms.p50, point.tpot_ms.p99, point.itl_ms.p99)
        rates = (point.output_tokens_per_s, point.requests_per_s, *([point.goodput_per_s] if good else []))
        counts = (point.concurrency, point.completed, point.failed)
        cost = f"{point.client.cpu_share:.0%}" if point.client else "-"
        return (point.lengths, *map(str, counts), *map(number, (*rates, *times)), cost)

    heads = (
        *("tokens", "streams", "done", "failed", "output tok/s", "req/s", *(["good req/s"] if good else [])),
        *("TTFT p50 ms", "TTFT p99 ms", "TPOT p50 ms", "TPOT p99 ms", "ITL p99 ms", "client CPU"),
    )
    return Grid(heads, tuple(map(row, result.points)), text_columns=1)


def changes_grid(comparison: Comparison) -> Grid:
    rows, above = [], None
    for one in comparison.changes:
        change = "-" if one.change is None else f"{one.change:+.1%}"
        rows.append(
            (
                "" if one.point == above else one.point,
                METRICS[one.metric],
                number(one.a),
                number(one.b),
                change,
            )
        )
        above = one.point
    return Grid(("point", "figure", *comparison.sides, "change"), tuple(rows), text_columns=2)


def differences_grid(comparison: Comparison) -> Grid:
    rows = tuple((one.setting, one.a or "-", one.b or "-") for one in comparison.differences)
    return Grid(("setting", *comparison.sides), rows, text_columns=3)


def sides_grid(comparison: Comparison) -> Grid:
    rows = tuple(
        (
            label,
            result.subject.name,
            result.settings.dataset if result.points else "-",
            result.verdict.outcome if result.verdict else "-",
        )
        for label, result in comparison.sides.items()
    )
    return Grid(("side", "result of", "dataset", "verdict"), rows, text_columns=4)


def trend_grid(results: Sequence[Result]) -> Grid:
    rows = tuple(
        (
            result.subject.release or "-",
            short_digest(result.subject.image_digest) or "-",
            result.verdict.outcome if result.verdict else "-",
            number(max((point.output_tokens_per_s for point in result.points), default=None)),
        )
        for result in results
    )
    return Grid(("release", "image digest", "verdict", "best output tok/s"), rows, text_columns=3)
