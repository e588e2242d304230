"""A search's HTML report, in one file."""

from __future__ import annotations

from collections.abc import Iterator

from preheat.bench.charts import data_url
from preheat.bench.page import page, table, text, warnings
from preheat.bench.tables import Grid, points_grid
from preheat.progress import human_seconds
from preheat.tuning.chart import pareto_chart
from preheat.tuning.conclusion import Conclusion, conclude
from preheat.tuning.records import Search, Trial
from preheat.tuning.schedule import method_of
from preheat.tuning.tables import faults, front_grid, intent, trial_line, trials_grid

_SPEED = (
    "Speed is against the first run of the recipe as it is, and rests on one measurement. "
    "Only the repeated runs decide whether there is a gain."
)
_METHODS = {"grid": "The combinations were taken from a grid", "optuna": "Optuna chose the combinations"}


def search_report(search: Search) -> str:
    conclusion = conclude(search)
    parts = [
        f"<p>{text('strong', conclusion.reason)}</p>",
        *warnings(conclusion.warnings),
        table(_best_grid(search, conclusion)),
        *_front(search),
        *(text("h2", "Trials"), table(trials_grid(search)), text("p", _SPEED), *warnings(faults(search))),
        text("h2", "The search"),
        *(text("p", line) for line in intent(search)),
        text("p", f"{_METHODS[method_of(search)]}, and it all took {human_seconds(search.spent_s)}."),
        *(_details(search, trial) for trial in search.trials),
    ]
    return page(f"Tuning of {search.name}", parts)


def _best_grid(search: Search, conclusion: Conclusion) -> Grid:
    changed = conclusion.values
    rows = tuple(
        (flag, own or "left out", changed[flag] or "left out" if flag in changed else "unchanged")
        for flag, own in search.own.items()
    )
    return Grid(("flag", "the recipe as it is", "after tuning"), rows, text_columns=3)


def _front(search: Search) -> Iterator[str]:
    if chart := pareto_chart(search):
        yield text("h2", "Pareto front")
        yield f'<img alt="Speed for a user against speed for a GPU" src="{data_url(chart)}">'
    if (front := front_grid(search)).rows:
        yield table(front)


def _details(search: Search, trial: Trial) -> str:
    gpus = f"{trial.gpus} GPU{'s' * (trial.gpus != 1)}"
    place = f" on {gpus} of {', '.join(trial.nodes)}" if trial.nodes else ""
    parts = [text("summary", trial_line(search, trial))]
    parts.append(text("p", f"It took {human_seconds(trial.seconds)}{place}."))
    for name, words in (("Diagnosis", trial.diagnosis), ("Quality", trial.quality)):
        parts += [text("p", f"{name}: {words}")] if words else []
    parts += [text("pre", trial.log)] if trial.log else []
    if trial.result and trial.result.points:
        parts += [table(points_grid(trial.result)), *warnings(trial.result.warnings)]
    return f"<details>{''.join(parts)}</details>"
