"""A search with its conclusion, as `tune --json` prints it."""

from __future__ import annotations

from preheat.spec.gates import Benchmark
from preheat.spec.search import Goal
from preheat.tuning.conclusion import Conclusion, conclude
from preheat.tuning.labels import label_of
from preheat.tuning.pareto import Tradeoff, pareto_front
from preheat.tuning.records import Search, Trial
from preheat.tuning.schedule import method_of
from preheat.tuning.scores import score_of, unit_of


class ScoredTrial(Trial):
    label: str
    score: float | None
    fault: str | None
    """Why it cannot win."""


class Summary(Conclusion):
    goal: Goal
    unit: str
    """Of each score."""
    method: str
    space: dict[str, tuple[str, ...]]
    workload: Benchmark
    trials: tuple[ScoredTrial, ...]
    """The baseline, then each combination that was tried."""
    confirmations: tuple[ScoredTrial, ...]
    pareto_front: tuple[Tradeoff, ...]
    seconds: float


def summary_of(search: Search) -> Summary:
    return Summary(
        **dict(conclude(search)),
        goal=search.goal,
        unit=unit_of(search),
        method=method_of(search),
        space=search.space,
        workload=search.workload,
        trials=tuple(_scored(search, trial) for trial in search.first_runs),
        confirmations=tuple(_scored(search, trial) for trial in search.trials if trial.confirms),
        pareto_front=tuple(pareto_front(search)),
        seconds=round(search.spent_s, 1),
    )


def _scored(search: Search, trial: Trial) -> ScoredTrial:
    score = score_of(search, trial)
    judged = {"score": score.value and round(score.value, 4), "fault": score.why}
    return ScoredTrial.model_validate(dict(trial) | judged | {"label": label_of(search, trial.values)})
