"""What to run next: the baseline, then the search, then the confirmation."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Literal

from preheat.tuning.confirmation import standing
from preheat.tuning.records import Proposal, Search, Values
from preheat.tuning.sampling import sampled

_MOST_REFUSED = 100


def next_trial(search: Search, running: Sequence[Proposal] = ()) -> Proposal | None:
    """None means to wait for one that is running. With none running, the search is over.

    The baseline and the confirmations run alone, so that no neighbour slows one side.
    """
    if any(each.kind != "search" for each in running):
        return None
    used = {each.number for each in (*search.trials, *running)}
    number = next(free for free in itertools.count(1) if free not in used)
    if search.baseline is None:
        return Proposal(number=number, kind="baseline")
    if values := _next_values(search, running, number):
        return Proposal(number=number, kind="search", values=values)
    confirmation = None if running else standing(search)
    if confirmation is None or confirmation.is_settled:
        return None
    values, confirms = confirmation.next_values, confirmation.challenger.number
    return Proposal(number=number, kind="confirmation", values=values, confirms=confirms)


def method_of(search: Search) -> Literal["grid", "optuna"]:
    """Against a time limit, each trial is taken to last as long as the baseline did."""
    each = search.baseline.seconds if search.baseline else 0
    too_many = search.most_trials and search.combinations > search.most_trials
    too_long = search.time_limit and (search.combinations + 1) * each > search.time_limit
    return "optuna" if too_many or too_long else "grid"


def _next_values(search: Search, running: Sequence[Proposal], number: int) -> Values | None:
    begun = [each.values for each in (*search.searched, *running)]
    refused = sum(trial.outcome == "refused" for trial in search.searched)
    if (
        len(begun) >= search.combinations
        or refused >= _MOST_REFUSED
        or (search.most_trials and len(begun) - refused >= search.most_trials)
        # However long the baseline took, one combination is tried.
        or (search.time_limit and begun and search.spent_s >= search.time_limit)
    ):
        return None
    taken = [search.own, *begun]
    if method_of(search) == "optuna":
        return sampled(search, running, taken, number)
    grid = (dict(zip(search.space, row, strict=True)) for row in itertools.product(*search.space.values()))
    return next(values for values in grid if values not in taken)
