"""Results as rows of plain text, for the terminal, the HTML report and Prefect's artifacts alike."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from preheat.bench.comparison import METRICS, Comparison
from preheat.bench.records import Point, Result

_Columns = dict[str, Callable[[Point], str]]
_STREAMS: _Columns = {"streams": lambda point: str(point.concurrency)}
_COST: _Columns = {"client CPU": lambda point: f"{point.client.cpu_share:.0%}" if point.client else "-"}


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
    return _grid(result, {**_counts(result), **_times(result), **_COST})


def narrow_grids(result: Result) -> Iterator[tuple[str, Grid, Grid]]:
    """For each set of lengths, its throughput and its times, which fit a narrow page one above the other."""
    grids = (
        _grid(result, {**_counts(result), **_COST}),
        _grid(result, {**_STREAMS, **_times(result)}),
    )
    for lengths in dict.fromkeys(row[0] for row in grids[0].rows):
        rates, times = (
            Grid(grid.heads[1:], tuple(row[1:] for row in grid.rows if row[0] == lengths), text_columns=0)
            for grid in grids
        )
        yield lengths, rates, times


def key_of(*results: Result) -> str:
    """What the tables' heads mean."""
    failed = "Failed requests take no part in any time or rate."
    if _all_pool(results):
        return f"Latency is the time to the whole reply. {failed}"
    return (
        "TTFT is the time to the first token, TPOT the time for each later one, "
        f"and ITL the gap between chunks. {failed}"
    )


def lengths_of(point: Point, result: Result) -> str:
    """An embedder or a reranker is asked for no output."""
    return point.lengths.replace(f", {point.output_len} out", "") if result.pools else point.lengths


def _grid(result: Result, columns: _Columns) -> Grid:
    rows = (
        (lengths_of(point, result), *(cell(point) for cell in columns.values())) for point in result.points
    )
    return Grid(("tokens", *columns), tuple(rows), text_columns=1)


def _counts(result: Result) -> _Columns:
    columns: _Columns = {
        **_STREAMS,
        "done": lambda point: str(point.completed),
        "failed": lambda point: str(point.failed),
    }
    if not result.pools:
        columns["output tok/s"] = lambda point: number(point.output_tokens_per_s)
    columns["req/s"] = lambda point: number(point.requests_per_s)
    if any(point.goodput_per_s is not None for point in result.points):
        columns["good req/s"] = lambda point: number(point.goodput_per_s)
    return columns


def _times(result: Result) -> _Columns:
    first = "latency" if result.pools else "TTFT"
    waits: _Columns = {
        f"{first} p50 ms": lambda point: number(point.ttft_ms.p50),
        f"{first} p99 ms": lambda point: number(point.ttft_ms.p99),
    }
    streaming: _Columns = {
        "TPOT p50 ms": lambda point: number(point.tpot_ms.p50),
        "TPOT p99 ms": lambda point: number(point.tpot_ms.p99),
        "ITL p99 ms": lambda point: number(point.itl_ms.p99),
    }
    return waits if result.pools else waits | streaming


def _all_pool(results: Iterable[Result]) -> bool:
    measured = [result for result in results if result.completed]
    return bool(measured) and all(result.pools for result in measured)


def changes_grid(comparison: Comparison) -> Grid:
    rows, above = [], None
    names = METRICS | ({"ttft_ms": "latency p50, ms"} if _all_pool(comparison.sides.values()) else {})
    for one in comparison.changes:
        change = "-" if one.change is None else f"{one.change:+.1%}"
        rows.append(
            (
                "" if one.point == above else one.point,
                names[one.metric],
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
    rate, unit = (
        ("requests_per_s", "req/s") if _all_pool(results) else ("output_tokens_per_s", "output tok/s")
    )
    rows = tuple(
        (
            result.subject.release or "-",
            short_digest(result.subject.image_digest) or "-",
            result.verdict.outcome if result.verdict else "-",
            number(max((getattr(point, rate) for point in result.points), default=None)),
        )
        for result in results
    )
    return Grid(("release", "image digest", "verdict", f"best {unit}"), rows, text_columns=3)
