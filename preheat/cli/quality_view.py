"""What was found of answers, on a terminal."""

from __future__ import annotations

from preheat.cli.bench_view import print_grid
from preheat.cli.output import out, printable
from preheat.quality.records import Findings
from preheat.quality.tables import drift_grid, examples_in_words, scores_grid


def print_findings(findings: Findings, *names: str, examples: int = 3) -> None:
    """`names` are those of the two sides."""
    for grid in (drift_grid(findings), scores_grid(findings, *names)):
        if grid.rows:
            out.print()
            print_grid(grid)
    if worst := examples_in_words(findings, examples, *names):
        out.print("\nThe worst prompts", style="bold")
        for line in worst.split("\n"):
            out.print(printable(line))
    out.print()
