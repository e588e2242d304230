"""Findings as rows and sentences, for the terminal, the HTML report and Prefect's artifacts alike."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from preheat.bench.tables import Grid
from preheat.quality.judge import ABILITIES, GROUPS
from preheat.quality.records import Example, Findings, Score

_IN_AN_ERROR = 3
_LONGEST = 160


def drift_grid(findings: Findings) -> Grid:
    rows = tuple(
        (
            GROUPS[each.group],
            each.by,
            *(f"{n:.3f}" for n in (each.drift, each.limit, each.noise)),
            str(each.positions),
        )
        for each in findings.drifts
    )
    return Grid(("prompts", "taken from", "drift", "limit", "noise", "positions"), rows, text_columns=2)


def scores_grid(findings: Findings, before: str = "reference", now: str = "this release") -> Grid:
    compared = any(each.reference is not None for each in findings.scores)

    def row(score: Score) -> tuple[str, ...]:
        counts = (score.reference, score.right) if compared else (score.right,)
        return (ABILITIES[score.ability], *("-" if n is None else f"{n} of {score.asked}" for n in counts))

    return Grid(
        ("ability", *([before] if compared else []), now), tuple(map(row, findings.scores)), text_columns=1
    )


def scores_in_words(scores: Sequence[Score]) -> str:
    return ", ".join(f"{ABILITIES[each.ability]} {each.right}/{each.asked}" for each in scores)


def _lines_of(example: Example, before: str = "reference", now: str = "answer") -> Iterator[tuple[str, str]]:
    yield "prompt", example.prompt
    if example.reference is not None:
        yield before, example.reference
    yield now, example.answer


def example_grid(example: Example, *names: str) -> Grid:
    asked, *answers = _lines_of(example, *names)
    return Grid(asked, (*answers, ("", f"This {example.why}.")), text_columns=2)


def examples_in_words(findings: Findings, count: int = _IN_AN_ERROR, *names: str) -> str:
    """`names` are those of the two sides."""

    def told(example: Example) -> str:
        lines = list(_lines_of(example, *names))
        width = max(len(name) for name, _ in lines) + 2
        said = [f"{name + ':':<{width}}{_clipped(text)!r}" for name, text in lines]
        return "\n".join([*said, f"{'':<{width}}This {example.why}."])

    return "\n\n".join(map(told, findings.worst[:count]))


def _clipped(text: str) -> str:
    return text if len(text) <= _LONGEST else text[:_LONGEST] + "…"
