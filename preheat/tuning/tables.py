"""A search as plain text, for the terminal, the HTML report and Prefect's artifacts alike."""

from __future__ import annotations

from preheat.bench.tables import Grid, number
from preheat.progress import human_seconds
from preheat.tuning.conclusion import conclude
from preheat.tuning.labels import clipped, label_of, one_line
from preheat.tuning.pareto import pareto_front
from preheat.tuning.records import Search, Trial
from preheat.tuning.scores import TIMES, generates, merit, score_of, unit_of

_LONGEST_LABEL, _LONGEST_FAULT = 200, 500


def intent(search: Search, pools: bool = False) -> list[str]:
    """What will be tried and how it is judged. `pools` tells of an embedder before any trial shows it."""
    workload, count = search.workload, search.combinations
    pools = pools or not generates(search)
    output = "" if pools else f"{_listed(workload.output_len)} out, "
    times = TIMES | ({"ttft_ms": "latency"} if pools else {})
    limits = [
        f"{name} of at most {limit:,g} ms"
        for metric, name in times.items()
        if (limit := getattr(workload.goodput, metric))
    ]
    most = search.most_trials
    budget = [f"{most} trial{'s' * (most != 1)}"] if most and most < count else []
    budget += [human_seconds(search.time_limit)] if search.time_limit else []
    within = f", for at most {' or '.join(budget)}" if budget else ""
    return [
        f"The goal is {search.goal}{', with ' if limits else ''}{' and '.join(limits)}.",
        f"The workload is {'natural text' if workload.dataset == 'text' else 'random tokens'}: "
        f"{_listed(workload.input_len)} tokens in, {output}at concurrency {_listed(workload.concurrency)}.",
        f"The search covers {count:,} combination{'s' * (count != 1)} of these values{within}:",
        *(one_line(f"{flag}: {_choices(values)}") for flag, values in search.space.items()),
    ]


def trials_grid(search: Search) -> Grid:
    winner = conclude(search).winner
    first = score_of(search, search.baseline).value if search.baseline else None

    def row(trial: Trial) -> tuple[str, ...]:
        score = score_of(search, trial)
        usual = "repeated" if trial.confirms else "winner" if trial.number == winner else "measured"
        compared = trial.kind == "search" and first and score.value
        speed = f"{merit(search, score.value or 0) / merit(search, first or 0) - 1:+.0%}" if compared else "-"
        return (str(trial.number), _label(search, trial), score.fault or usual, number(score.value), speed)

    heads = ("trial", "what differs", "outcome", unit_of(search), "speed")
    return Grid(heads, tuple(map(row, search.trials)), text_columns=3)


def front_grid(search: Search) -> Grid:
    trials, rate = {trial.number: trial for trial in search.trials}, rate_name(search)
    front = pareto_front(search)
    several = len({each.lengths for each in front}) > 1
    rows = tuple(
        (
            *(str(each.trial), _label(search, trials[each.trial]), *[each.lengths] * several),
            *(str(each.concurrency), number(each.per_user), number(each.per_gpu)),
        )
        for each in front
    )
    heads = ("trial", "what differs", *["tokens"] * several, "streams", f"{rate} a user", f"{rate} a GPU")
    return Grid(heads, rows, text_columns=2 + several)


def rate_name(search: Search) -> str:
    return "tokens/s" if generates(search) else "requests/s"


def faults(search: Search) -> list[str]:
    """A sentence for each trial that cannot win."""
    return [trial_line(search, trial) for trial in search.trials if score_of(search, trial).fault]


def trial_line(search: Search, trial: Trial) -> str:
    # It may not be in the search yet, and the first result is what shows an embedder.
    score, unit = (
        score_of(search, trial),
        unit_of(search.model_copy(update={"trials": (*search.trials, trial)})),
    )
    found = clipped(one_line(score.why or f"{number(score.value)} {unit}"), _LONGEST_FAULT)
    return f"Trial {trial.number}, {_label(search, trial)}{', again' if trial.confirms else ''}: {found}"


def _label(search: Search, trial: Trial) -> str:
    return clipped(label_of(search, trial.values), _LONGEST_LABEL)


def _listed(counts: tuple[int, ...]) -> str:
    *first, last = map(str, sorted(set(counts)))
    return f"{', '.join(first)} and {last}" if first else last


def _choices(values: tuple[str, ...]) -> str:
    return ", ".join(clipped(value, _LONGEST_LABEL) or "left out" for value in values)
