"""Text that stays text in a Prefect artifact."""

import re

from preheat.bench.tables import Grid


def inline(text: str) -> str:
    return re.sub(r"([!-/:-@\[-`{-~])", r"\\\1", " ".join(text.split()))


def block(text: str) -> str:
    fence = "`" * max([3, *(len(ticks) + 1 for ticks in re.findall("`+", text))])
    return f"{fence}\n{text}\n{fence}"


def link(text: str, url: str) -> str:
    return f"[{inline(text)}](<{url}>)"


def table(grid: Grid) -> str:
    rule = ["---" if place < grid.text_columns else "--:" for place in range(len(grid.heads))]
    heads, *rows = (list(map(inline, row)) for row in (grid.heads, *grid.rows))
    return "\n".join(f"| {' | '.join(row)} |" for row in (heads, rule, *rows))
