"""Which trial won, and by how much."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from statistics import geometric_mean
from typing import Literal

from pydantic import Field

from preheat.bench.tables import number
from preheat.record import Record
from preheat.tuning.confirmation import Confirmation, confirmations, standing
from preheat.tuning.labels import AS_IT_IS, label_of, one_line
from preheat.tuning.records import Search, Values
from preheat.tuning.scores import Score, score_of, unit_of

Verdict = Literal["improved", "no gain", "no winner"]


class Conclusion(Record):
    verdict: Verdict
    """With `no gain` the recipe as it is stays. With `no winner`, not even that is fit to serve."""
    reason: str
    winner: int | None = None
    """A trial's number."""
    values: Values = Field(default_factory=dict)
    """What the winner changes in the recipe."""
    best: dict[str, str | None]
    """Each tried flag's winning value, or the recipe's own where that stays. None for a flag left out."""
    gain: float | None = None
    """0.25 is a quarter faster. 0 where it lies within the noise, and None with nothing to compare."""
    noise: float | None = None
    warnings: tuple[str, ...] = ()


def conclude(search: Search) -> Conclusion:
    confirmation = standing(search)
    verdict, reason = _judged(search, confirmation) if confirmation else _unchallenged(search)
    won = confirmation.challenger if confirmation and verdict == "improved" else None
    winner = won or (search.baseline if verdict == "no gain" else None)
    margin = confirmation.margin if confirmation else None
    gain = margin and (margin.gain if abs(margin.gain) > margin.noise else 0.0)
    return Conclusion(
        verdict=verdict,
        reason=one_line(reason),
        winner=winner.number if winner else None,
        values=search.changes(won.values) if won else {},
        best={flag: value or None for flag, value in (won.values if won else search.own).items()},
        gain=0.0 if verdict == "no gain" else gain and round(gain, 4),
        noise=round(margin.noise, 4) if margin else None,
        warnings=tuple(map(one_line, _warnings(search))),
    )


def _judged(search: Search, confirmation: Confirmation) -> tuple[Verdict, str]:
    label, margin = label_of(search, confirmation.challenger.values), confirmation.margin
    ours, theirs = _typical(confirmation.of_challenger), _typical(confirmation.of_baseline)
    figures, fault = f"{ours} against {theirs} {unit_of(search)}", confirmation.baseline_fault
    if not confirmation.is_settled:
        return "no winner" if fault else "no gain", f"The best trial, {label}, has not been confirmed."
    wins = f"Trial {confirmation.challenger.number} wins, with {label}."
    if fault:
        return (
            "improved",
            f"{wins} It scored {ours} {unit_of(search)}, and {AS_IT_IS} cannot serve: {fault.why}.",
        )
    if margin and margin.gain > margin.noise:
        return "improved", (
            f"{wins} Measured again, it was {margin.gain:.0%} faster than {AS_IT_IS}: "
            f"{figures}, with {margin.noise:.0%} of noise."
        )
    if margin and margin.gain > 0:
        return "no gain", (
            f"No gain: the best trial, {label}, was {margin.gain:.1%} faster when measured again "
            f"({figures}), which is within the noise of {margin.noise:.1%}."
        )
    if margin or not any(score.fault for score in confirmation.of_baseline):
        return "no gain", f"No gain: the best trial, {label}, was no faster when measured again ({figures})."
    return "no gain", f"No gain is proven for {label}, as {AS_IT_IS} could not be measured twice more."


def _unchallenged(search: Search) -> tuple[Verdict, str]:
    if search.baseline is None:
        return "no winner", "No trial has finished."
    if (score := score_of(search, search.baseline)).fault:
        return "no winner", f"No trial can win, and neither can {AS_IT_IS}: {score.why}."
    return "no gain", f"No gain: no other trial can win, so {AS_IT_IS} stays."


def _warnings(search: Search) -> Iterator[str]:
    for each in confirmations(search):
        if each.fault:
            yield f"Trial {each.challenger.number} was ruled out when it was run again: {each.fault.why}."
    measured = [trial for trial in search.trials if trial.result]
    points = [point for trial in measured if trial.result for point in trial.result.points]
    if any(point.saturated for point in points):
        yield "The load generator could not keep up in some trials, so they may be faster than shown."
    if any(point.other_clients for point in points):
        yield "Other clients sent requests during some trials."
    if len({trial.gpus for trial in measured}) > 1:
        counted = "is not" if search.goal == "latency" else "is"
        yield f"The trials took different numbers of GPUs, and the score {counted} divided by that number."
    if search.baseline and search.baseline.outcome != "measured" and measured:
        yield f"The trials' answers may have had no reference, as {AS_IT_IS} was not measured."


def _typical(scores: Sequence[Score]) -> str:
    values = [score.value for score in scores if score.value]
    return number(geometric_mean(values) if values else None)
