"""The trade between what one user gets and what a GPU makes."""

from __future__ import annotations

from preheat.bench.records import Point
from preheat.record import Record
from preheat.tuning.records import Search, Trial
from preheat.tuning.scores import over_limit, rate_of, score_of


class Tradeoff(Record):
    """One trial at one point of the workload. An embedder's rates are in requests, and others' in tokens."""

    trial: int
    lengths: str
    concurrency: int
    per_user: float
    per_gpu: float
    usable: bool
    """False where the trial cannot win, or a limit is exceeded."""


def tradeoffs(search: Search) -> list[Tradeoff]:
    return [each for trial in search.first_runs for each in _of_trial(search, trial)]


def pareto_front(search: Search) -> list[Tradeoff]:
    """For each set of lengths, the usable points that no other beats on both counts. The busiest is first."""
    front: list[Tradeoff] = []
    usable = (each for each in tradeoffs(search) if each.usable)
    for each in sorted(usable, key=lambda each: (each.lengths, -each.per_gpu, -each.per_user)):
        if not front or front[-1].lengths != each.lengths or each.per_user > front[-1].per_user:
            front.append(each)
    return front


def _of_trial(search: Search, trial: Trial) -> list[Tradeoff]:
    can_win = not score_of(search, trial).fault
    return [
        Tradeoff(
            trial=trial.number,
            lengths=point.lengths,
            concurrency=point.concurrency,
            per_user=round(1000 / wait, 4),
            per_gpu=round(rate_of(point) / trial.gpus, 4),
            usable=can_win and not over_limit(point, search.workload.goodput),
        )
        for point in (trial.result.points if trial.result else ())
        if (wait := _wait_ms(point))
    ]


def _wait_ms(point: Point) -> float | None:
    """For each token, over the whole request: an engine that queues requests must not look quick."""
    each = point.output_tokens / point.completed if point.output_tokens else 1
    return point.e2e_ms.mean and point.e2e_ms.mean / each
