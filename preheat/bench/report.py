"""An HTML report in one file, with no script and nothing to fetch."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from html import escape

from preheat.bench.charts import data_url, latency_chart, trend_chart
from preheat.bench.comparison import Comparison, settings_of
from preheat.bench.records import Result
from preheat.bench.tables import Grid, changes_grid, differences_grid, points_grid, trend_grid

_STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; color: #1c1c1c; background: #fff; max-width: 64rem;
       margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere }
h1 { font-size: 1.5rem } h2 { font-size: 1.15rem; margin-top: 2.2rem }
img { width: 100% }
.scroll { overflow-x: auto }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .3rem .6rem; border-bottom: 1px solid #e0e0e0; text-align: left; vertical-align: top }
th { font-weight: 600; vertical-align: bottom; overflow-wrap: normal }
td:first-child { white-space: nowrap }
.number { text-align: right; overflow-wrap: normal }
.warning { border-left: 4px solid #e69f00; padding-left: .7rem }
summary { cursor: pointer; margin: .8rem 0 }
"""
_KEY = (
    "TTFT is the time to the first token, TPOT the time for each later one, and ITL the gap between chunks. "
    "Failed requests take no part in any time or rate."
)


def result_report(result: Result, trend: Sequence[Result] = ()) -> str:
    name = result.subject.name
    parts = [*_warnings(result.warnings), *_latency({name: result}), *_figures(result), *_trend(trend)]
    return _page(f"Benchmark of {name}", parts)


def comparison_report(comparison: Comparison, trend: Sequence[Result] = ()) -> str:
    sides = {"A": comparison.a, "B": comparison.b}
    parts = [_text("p", f"A is {comparison.a.subject.name}, and B is {comparison.b.subject.name}.")]
    parts += [*_warnings(comparison.warnings), *_latency(sides)]
    parts.append(_text("h2", "What differs"))
    parts.append(_table(differences_grid(comparison)) if comparison.differences else _text("p", "Nothing."))
    if comparison.changes:
        parts += [_text("h2", "Figures"), _table(changes_grid(comparison))]
    parts += _trend(trend)
    for side, result in sides.items():
        parts += [_text("h2", f"{side}: {result.subject.name}"), *_figures(result)]
    return _page("Benchmark comparison", parts)


def _latency(results: Mapping[str, Result]) -> Iterator[str]:
    if any(result.completed for result in results.values()):
        yield f'<img alt="Throughput against latency" src="{data_url(latency_chart(results))}">'


def _figures(result: Result) -> Iterator[str]:
    if result.points:
        yield _text(
            "p", f"Measured at {result.measured_at:%Y-%m-%d %H:%M} UTC with the {result.settings.tool} tool."
        )
        if result.verdict:
            yield _text("p", f"Verdict: {result.verdict.outcome}; {result.verdict.reason}.")
        yield _table(points_grid(result))
    settings = Grid(("setting", "value"), tuple(settings_of(result.subject).items()), text_columns=2)
    yield f"<details><summary>Settings</summary>{_table(settings)}</details>"


def _trend(results: Sequence[Result]) -> Iterator[str]:
    if len(results) > 1:
        yield _text("h2", "Trend")
        yield f'<img alt="Throughput by release" src="{data_url(trend_chart(results))}">'
        yield _table(trend_grid(results))


def _warnings(warnings: Iterable[str]) -> Iterator[str]:
    return (f'<p class="warning">{escape(warning)}</p>' for warning in warnings)


def _text(tag: str, text: str) -> str:
    return f"<{tag}>{escape(text)}</{tag}>"


def _table(grid: Grid) -> str:
    def row(tag: str, cells: Sequence[str]) -> str:
        kinds = ("" if place < grid.text_columns else ' class="number"' for place in range(len(cells)))
        inner = "".join(
            f"<{tag}{kind}>{escape(cell)}</{tag}>" for kind, cell in zip(kinds, cells, strict=True)
        )
        return f"<tr>{inner}</tr>\n"

    body = "".join(row("td", cells) for cells in grid.rows)
    return f'<div class="scroll"><table>\n{row("th", grid.heads)}{body}</table></div>'


def _page(title: str, parts: Iterable[str]) -> str:
    head = [
        '<!doctype html><html lang="en"><head><meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"{_text('title', title)}<style>{_STYLE}</style></head><body>",
    ]
    return "\n".join([*head, _text("h1", title), *parts, _text("p", _KEY), "</body></html>\n"])
