"""The HTML reports of one result and of a comparison."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence

from preheat.bench.charts import data_url, latency_chart, trend_chart
from preheat.bench.comparison import Comparison, settings_of
from preheat.bench.page import page, table, text, warnings
from preheat.bench.records import Result
from preheat.bench.tables import (
    Grid,
    changes_grid,
    differences_grid,
    key_of,
    points_grid,
    sides_grid,
    trend_grid,
)


def result_report(result: Result, trend: Sequence[Result] = ()) -> str:
    name = result.subject.name
    parts = [*warnings(result.warnings), *_latency({name: result}), *_figures(result), *_trend(trend)]
    return page(f"Benchmark of {name}", [*parts, text("p", key_of(result))])


def comparison_report(comparison: Comparison, trend: Sequence[Result] = (), more: Iterable[str] = ()) -> str:
    """`more` is HTML that follows the figures."""
    sides = comparison.sides
    parts = [table(sides_grid(comparison))]
    parts += [*warnings(comparison.warnings), *_latency(sides)]
    parts.append(text("h2", "What differs"))
    parts.append(table(differences_grid(comparison)) if comparison.differences else text("p", "Nothing."))
    if comparison.changes:
        parts += [text("h2", "Figures"), table(changes_grid(comparison))]
    parts += [*more, *_trend(trend)]
    for side, result in sides.items():
        parts += [text("h2", f"{side}: {result.subject.name}"), *_figures(result)]
    return page("Benchmark comparison", [*parts, text("p", key_of(*sides.values()))])


def _latency(results: Mapping[str, Result]) -> Iterator[str]:
    if any(result.completed for result in results.values()):
        yield f'<img alt="Throughput against latency" src="{data_url(latency_chart(results))}">'


def _figures(result: Result) -> Iterator[str]:
    if result.points:
        how = f"the {result.settings.tool} tool and the {result.settings.dataset} dataset"
        yield text("p", f"Measured at {result.measured_at:%Y-%m-%d %H:%M} UTC with {how}.")
        if result.verdict:
            yield text("p", f"Verdict: {result.verdict.outcome}; {result.verdict.reason}.")
        yield table(points_grid(result))
    settings = Grid(("setting", "value"), tuple(settings_of(result.subject).items()), text_columns=2)
    yield f"<details><summary>Settings</summary>{table(settings)}</details>"


def _trend(results: Sequence[Result]) -> Iterator[str]:
    if len(results) > 1:
        yield text("h2", "Trend")
        yield f'<img alt="Throughput by release" src="{data_url(trend_chart(results))}">'
        yield table(trend_grid(results))
