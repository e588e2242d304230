"""The best trial against the baseline, both measured again.

The best of many measurements is partly the luckiest, so the search's own figures prove no gain.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, variance

from preheat.tuning.records import Search, Trial, Values
from preheat.tuning.scores import Score, merit, ranked, score_of

_MOST_CHALLENGERS = 3
_LEAST_NOISE = 0.02
# Student's t at 97.5%, from one degree of freedom up.
_T = (12.71, 4.30, 3.18, 2.78, 2.57, 2.45, 2.36, 2.31, 2.26, 2.23, 2.20, 2.18, 2.16, 2.14, 2.13, 2.12, 2.11)


@dataclass(frozen=True)
class Margin:
    """Both are shares of the baseline's speed."""

    gain: float
    noise: float
    """The gain that chance could have given."""


@dataclass(frozen=True)
class Confirmation:
    search: Search
    challenger: Trial
    of_challenger: tuple[Score, ...]
    of_baseline: tuple[Score, ...]

    @property
    def fault(self) -> Score | None:
        """One bad run is enough to rule a challenger out."""
        return next((score for score in self.of_challenger if score.fault), None)

    @property
    def baseline_fault(self) -> Score | None:
        """What is wrong with the recipe as it is, if most of its runs show it. Running out of time is not."""
        scores = (*self._first, *self.of_baseline)
        faults = [score for score in scores if score.fault not in (None, "incomplete")]
        return faults[-1] if len(faults) > len(scores) / 2 else None

    @property
    def margin(self) -> Margin | None:
        """None until each side has two figures."""
        ours, theirs = self._logs(self.of_challenger), self._logs(self.of_baseline)
        if min(len(ours), len(theirs)) < 2:
            return None
        error = math.sqrt(variance(ours) / len(ours) + variance(theirs) / len(theirs))
        t = _T[min(len(ours) + len(theirs) - 2, len(_T)) - 1]
        return Margin(math.expm1(fmean(ours) - fmean(theirs)), max(math.expm1(t * error), _LEAST_NOISE))

    @property
    def is_settled(self) -> bool:
        """A boot is dear, so rounds end once the answer is plain."""
        rounds, margin = len(self.of_challenger), self.margin
        if rounds != len(self.of_baseline):
            return False
        if rounds >= self.search.confirmations:
            return True
        if self.baseline_fault:
            return rounds >= 2
        if margin:
            return not 0 < margin.gain <= 2 * margin.noise
        searched = (score_of(self.search, self.challenger),)
        return self._behind(searched, self._first) and self._behind(self.of_challenger, self.of_baseline)

    @property
    def next_values(self) -> Values:
        """The sides take turns to go first, so that a machine that slowly warms up favours neither."""
        ours, theirs = len(self.of_challenger), len(self.of_baseline)
        return self.challenger.values if ours < theirs or (ours == theirs and ours % 2 == 0) else {}

    @property
    def _first(self) -> tuple[Score, ...]:
        return (score_of(self.search, self.search.baseline),) if self.search.baseline else ()

    def _behind(self, ours: Sequence[Score], theirs: Sequence[Score]) -> bool:
        one, other = self._logs(ours), self._logs(theirs)
        return bool(one and other) and fmean(one) <= fmean(other)

    def _logs(self, scores: Sequence[Score]) -> list[float]:
        return [math.log(merit(self.search, score.value)) for score in scores if score.value]


def confirmations(search: Search) -> list[Confirmation]:
    """Of the best trial, and of the next best for each that broke when it was run again."""
    found = []
    for challenger in ranked(search)[:_MOST_CHALLENGERS]:
        again = [trial for trial in search.trials if trial.confirms == challenger.number]
        ours = tuple(score_of(search, trial) for trial in again if trial.values)
        theirs = tuple(score_of(search, trial) for trial in again if not trial.values)
        found.append(Confirmation(search, challenger, ours, theirs))
        if not found[-1].fault:
            break
    return found


def standing(search: Search) -> Confirmation | None:
    return next((each for each in confirmations(search) if not each.fault), None)
