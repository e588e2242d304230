"""A search and its trials. These records are stored, so that an interrupted search resumes."""

from __future__ import annotations

import math
from typing import Literal, Self

from pydantic import Field

from preheat.bench.records import Result
from preheat.record import Record
from preheat.spec.gates import Benchmark, Floor
from preheat.spec.search import Goal

Values = dict[str, str]
"""A flag, as the operator named it, to a value of `--set`. The empty value leaves the flag out."""
Outcome = Literal["measured", "refused", "did not boot", "failed quality", "failed"]
"""`refused` launched nothing, and costs none of the budget. `failed` booted, and broke later."""


class Proposal(Record):
    """A trial that is still to be run."""

    number: int
    """From 1, which is the baseline."""
    kind: Literal["baseline", "search", "confirmation"]
    values: Values = Field(default_factory=dict)
    """Empty for the recipe as it is."""
    confirms: int | None = None
    """For both sides of a confirmation, the number of the trial that is being confirmed."""


class Trial(Proposal):
    outcome: Outcome
    result: Result | None = None
    diagnosis: str | None = None
    """Why it was refused, did not boot, or failed."""
    log: str | None = None
    """The lines behind the diagnosis, or the worst prompts of a quality breach."""
    quality: str | None = None
    """The quality gate's verdict, in words."""
    nodes: tuple[str, ...] = ()
    gpus: int = 1
    """On all its nodes together."""
    seconds: float = 0.0


class Search(Record):
    format: int = 1
    identity: str
    """Equal for searches whose trials can stand for each other's. The budget is no part of it."""
    name: str
    space: dict[str, tuple[str, ...]]
    own: Values
    """What the recipe as it is says for each flag."""
    goal: Goal
    workload: Benchmark
    """Its `goodput` holds the limits."""
    floors: tuple[Floor, ...] = ()
    """Those of the recipe's that apply to the workload. A winner below one would not deploy."""
    most_trials: int | None = None
    time_limit: float | None = None
    confirmations: int = 3
    trials: tuple[Trial, ...] = ()
    spent_s: float = 0.0
    """By the clock, over every run of this search."""

    @property
    def baseline(self) -> Trial | None:
        return next((trial for trial in self.trials if trial.kind == "baseline"), None)

    @property
    def searched(self) -> tuple[Trial, ...]:
        return tuple(trial for trial in self.trials if trial.kind == "search")

    @property
    def first_runs(self) -> tuple[Trial, ...]:
        return tuple(trial for trial in self.trials if trial.kind != "confirmation")

    @property
    def combinations(self) -> int:
        """How many differ from the recipe as it is."""
        holds_baseline = all(self.own[flag] in values for flag, values in self.space.items())
        return math.prod(map(len, self.space.values())) - holds_baseline

    def changes(self, values: Values) -> Values:
        return {flag: value for flag, value in values.items() if value != self.own[flag]}

    def with_trial(self, trial: Trial, spent_s: float) -> Self:
        trials = sorted((*self.trials, trial), key=lambda each: each.number)
        return self.model_copy(update={"trials": tuple(trials), "spent_s": spent_s})

    def resuming(self, stored: Search | None) -> Self:
        """With the trials of a stored search, if that is the same one."""
        if stored is None or (stored.format, stored.identity) != (self.format, self.identity):
            return self
        return self.model_copy(update={"trials": stored.trials, "spent_s": stored.spent_s})
