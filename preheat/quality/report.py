"""A verdict as HTML."""

from __future__ import annotations

from collections.abc import Iterator

from preheat.bench.page import page, table, text, warnings
from preheat.quality.records import Findings, Verdict
from preheat.quality.tables import drift_grid, example_grid, scores_grid

_KEY = (
    "Drift is the share of probability that has moved to other tokens, or for vectors their distance, "
    "from 0 to 1. Noise is how far one release's answers move when they are asked for again."
)


def quality_report(name: str, verdict: Verdict) -> str:
    against = f" The reference is release {verdict.compared_with}." if verdict.compared_with else ""
    said = [each.message for each in (*verdict.breaches, *verdict.changes)]
    parts = [text("p", f"Verdict: {verdict.outcome}; {verdict.reason}.{against}")]
    parts += warnings([*(said if len(said) > 1 else ()), *verdict.warnings])
    return page(f"Answers of {name}", [*parts, *parts_of(verdict, "h2")])


def parts_of(findings: Findings, heading: str, *names: str) -> Iterator[str]:
    """`names` are those of the two sides."""
    if findings.drifts:
        yield from (text(heading, "Drift"), table(drift_grid(findings)), text("p", _KEY))
    if findings.scores:
        yield from (text(heading, "Abilities"), table(scores_grid(findings, *names)))
    if findings.worst:
        yield text(heading, "The worst prompts")
    for example in findings.worst:
        yield table(example_grid(example, *names)) + "<br>"
