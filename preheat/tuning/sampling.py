"""Optuna's choice of a combination. Its study is rebuilt from the trials each time, so none is stored."""

from __future__ import annotations

import math
import random
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from preheat.tuning.records import Proposal, Search, Values
from preheat.tuning.scores import merit, score_of

_RANDOM_TRIALS = 4
_ASKS = 8
_NUMBER = re.compile(r"-?\d+(\.\d+)?")


def sampled(search: Search, running: Sequence[Proposal], taken: Sequence[Values], number: int) -> Values:
    """One that is not among `taken`. There must be one."""
    seed = int(search.identity[:7], 16) + number
    axes = {flag: _in_order(values) for flag, values in search.space.items()}
    values: Values = {}
    with _quiet():
        for values in _suggestions(search, running, axes, seed):
            if values not in taken:
                return values
    # It has settled on what it has seen, so the nearest new combination is the best guess.
    chance = random.Random(seed)
    while values in taken:
        flag = chance.choice(sorted(axes))
        values = values | {flag: chance.choice(axes[flag])}
    return values


def _suggestions(
    search: Search, running: Sequence[Proposal], axes: dict[str, list[str]], seed: int
) -> Iterator[Values]:
    import optuna
    from optuna.distributions import BaseDistribution, CategoricalDistribution, IntDistribution
    from optuna.trial import TrialState, create_trial

    distributions: dict[str, BaseDistribution] = {
        flag: IntDistribution(0, len(values) - 1)
        if _are_numbers(values)
        else CategoricalDistribution(range(len(values)))
        for flag, values in sorted(axes.items())
    }
    sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=_RANDOM_TRIALS, constant_liar=True)
    study = optuna.create_study(direction="maximize", sampler=sampler)
    for values, worth in (*_findings(search), *((each.values, None) for each in running)):
        if all(values.get(flag) in axes[flag] for flag in axes):
            params = {flag: axes[flag].index(values[flag]) for flag in axes}
            state = TrialState.RUNNING if worth is None else TrialState.COMPLETE
            study.add_trial(
                create_trial(state=state, value=worth, params=params, distributions=distributions)
            )
    for _ in range(_ASKS):
        asked = study.ask(distributions)
        yield {flag: axes[flag][asked.params[flag]] for flag in axes}


def _findings(search: Search) -> Iterator[tuple[Values, float]]:
    """One that cannot win is the worst, so that the search moves away from it."""
    for trial in search.first_runs:
        score = score_of(search, trial)
        worth = merit(search, score.value) if score.value and not score.fault else -math.inf
        yield trial.values or search.own, worth


def _are_numbers(values: Sequence[str]) -> bool:
    return len(values) > 2 and all(map(_NUMBER.fullmatch, values))


def _in_order(values: Sequence[str]) -> list[str]:
    return sorted(values, key=float) if _are_numbers(values) else sorted(values)


@contextmanager
def _quiet() -> Iterator[None]:
    import optuna

    level = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", optuna.exceptions.ExperimentalWarning)
            yield
    finally:
        optuna.logging.set_verbosity(level)
