"""A search as CSV, one row a trial."""

from __future__ import annotations

from preheat.bench.spreadsheet import csv_of
from preheat.tuning.records import Search, Trial
from preheat.tuning.scores import score_of, unit_of


def trials_csv(search: Search) -> str:
    return csv_of([_row(search, trial) for trial in search.trials])


def _row(search: Search, trial: Trial) -> dict[str, object]:
    score = score_of(search, trial)
    return {
        "trial": trial.number,
        "kind": trial.kind,
        **{f"try {flag}": value for flag, value in (search.own | trial.values).items()},
        "outcome": trial.outcome,
        "score": score.value and round(score.value, 4),
        "unit": unit_of(search),
        "fault": score.why,
        "quality": trial.quality,
        "nodes": " ".join(trial.nodes),
        "gpus": trial.gpus,
        "seconds": round(trial.seconds, 1),
    }
