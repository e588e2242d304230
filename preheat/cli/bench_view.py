"""Benchmark results on a terminal and in files."""

from __future__ import annotations

import itertools
import os
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter
from rich import box
from rich.table import Table
from rich.text import Text

from preheat.bench.comparison import Comparison
from preheat.bench.records import Result
from preheat.bench.tables import Grid, changes_grid, points_grid
from preheat.cli.output import err, out, printable
from preheat.errors import InputError, PreheatError

CsvOption = Annotated[Path | None, Parameter(name="--csv", help="Write the figures to this CSV file.")]
HtmlOption = Annotated[Path | None, Parameter(name="--html", help="Write a report with charts to this file.")]


def print_grid(grid: Grid) -> None:
    gap = int(out.width >= 100)
    table = Table(box=box.SIMPLE_HEAD, padding=(0, gap, 0, 0), pad_edge=False, show_edge=False)
    for place, head in enumerate(grid.heads):
        if place < grid.text_columns:
            table.add_column(Text(printable(head)), overflow="fold")
        else:
            table.add_column(Text(printable(head).replace(" ", "\n", 1)), justify="right", overflow="fold")
    for row in grid.rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    out.print(table, soft_wrap=False)


def print_points(result: Result) -> None:
    """A table for each set of lengths, so that each fits in 80 columns."""
    grid = points_grid(result)
    for lengths, rows in itertools.groupby(grid.rows, lambda row: row[0]):
        out.print(f"\n{lengths}", style="bold")
        print_grid(Grid(grid.heads[1:], tuple(row[1:] for row in rows), text_columns=0))


def print_changes(comparison: Comparison) -> None:
    """A table for each point, which leaves the labels room in 80 columns."""
    grid = changes_grid(comparison)
    rows = zip(comparison.changes, grid.rows, strict=True)
    for point, own in itertools.groupby(rows, lambda pair: pair[0].point):
        out.print(f"\n{point}", style="bold")
        print_grid(Grid(grid.heads[1:], tuple(row[1:] for _, row in own), text_columns=1))


def require_writable(*paths: Path | None) -> None:
    """Checked first, so that an hour's measurement is not lost to a mistyped folder."""
    given = [path for path in paths if path]
    if len({path.resolve() for path in given}) < len(given):
        raise InputError("--csv and --html name the same file")
    for path in given:
        if path.is_dir():
            raise InputError(f"{path} is a folder; name a file")
        if not path.parent.is_dir():
            raise InputError(f"{path}: there is no folder {path.parent}")
        if not os.access(path if path.exists() else path.parent, os.W_OK):
            raise InputError(f"{path}: permission denied")


def write_file(path: Path, text: str) -> None:
    try:
        path.write_text(text, encoding="utf-8", newline="")
    except OSError as error:
        raise PreheatError(f"{path} could not be written: {error.strerror}") from error
    err.print(printable(f"Wrote {path}"))
