"""The parts of an HTML page in one file, with no script and nothing to fetch."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from html import escape

from preheat.bench.tables import Grid

_STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; color: #1c1c1c; background: #fff; max-width: 64rem;
       margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere }
h1 { font-size: 1.5rem } h2 { font-size: 1.15rem; margin-top: 2.2rem }
img { width: 100%; margin-top: 1rem }
.scroll { overflow-x: auto }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .3rem .6rem; border-bottom: 1px solid #e0e0e0; text-align: left; vertical-align: top }
th { font-weight: 600; vertical-align: bottom; overflow-wrap: normal }
th.number { max-width: 9rem }
td, pre { white-space: pre-wrap } td:first-child { white-space: nowrap }
.number { text-align: right; overflow-wrap: normal }
.warning { border-left: 4px solid #e69f00; padding-left: .7rem }
summary { cursor: pointer; margin: .8rem 0 }
"""


def warnings(sentences: Iterable[str]) -> Iterator[str]:
    return (f'<p class="warning">{escape(warning)}</p>' for warning in sentences)


def text(tag: str, words: str) -> str:
    return f"<{tag}>{escape(words)}</{tag}>"


def table(grid: Grid) -> str:
    def row(tag: str, cells: Sequence[str]) -> str:
        kinds = ("" if place < grid.text_columns else ' class="number"' for place in range(len(cells)))
        inner = "".join(
            f"<{tag}{kind}>{escape(cell)}</{tag}>" for kind, cell in zip(kinds, cells, strict=True)
        )
        return f"<tr>{inner}</tr>\n"

    body = "".join(row("td", cells) for cells in grid.rows)
    return f'<div class="scroll"><table>\n{row("th", grid.heads)}{body}</table></div>'


def page(title: str, parts: Iterable[str]) -> str:
    """`parts` are HTML, so whatever a user wrote must pass through `text`, `table` or `warnings`."""
    head = [
        '<!doctype html><html lang="en"><head><meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"{text('title', title)}<style>{_STYLE}</style></head><body>",
    ]
    return "\n".join([*head, text("h1", title), *parts, "</body></html>\n"])
