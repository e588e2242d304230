"""Queries for an embedder or a reranker, each with one document that answers it."""

from __future__ import annotations

import functools
import operator

from preheat.quality.probes.haystack import diary
from preheat.quality.probes.probe import Probe

_PAIRS = (
    ("How do bees make honey?", "Workers gather nectar from flowers and thicken it in the hive."),
    ("My laptop will not start", "Hold the power button, then check that the battery is charged."),
    ("cheap way to cross the city", "A day ticket for the buses and trams costs very little."),
    ("sort a list in Python", "Call sorted(items), or items.sort() to change it in place."),
    ("What causes the tides?", "The moon's gravity pulls the oceans towards it."),
    ("signs of the flu", "Fever, aching muscles and a dry cough come on suddenly."),
    ("Wie backe ich Brot?", "Mehl, Wasser, Hefe und Salz kneten und das Brot im Ofen backen."),
    ("saving for old age", "A pension fund invests part of each wage until you retire."),
    ("When should roses be pruned?", "Cut the bushes back in late winter, before the buds open."),
    ("offside in football", "An attacker may not be behind the last defender when the ball is passed."),
    ("tuning a guitar", "Turn each peg until the string matches its note."),
    ("Why does iron rust?", "The metal reacts with oxygen when it is wet."),
)
_OTHERS = 3


def rankings() -> list[Probe]:
    answers = [answer for _, answer in _PAIRS]
    return [
        _ranking(query, answer, [answers[n - step] for step in range(1, _OTHERS + 1)])
        for n, (query, answer) in enumerate(_PAIRS)
    ]


def long_ranking(length: int) -> Probe:
    """The answer comes after much else, where a model that has lost its context misses it."""
    (query, answer), filler = _PAIRS[0], " ".join(diary(length * 3 // 4))
    return _ranking(query, f"{filler} {answer}", [filler], f"{query} (in about {length:,} tokens)")


def _ranking(query: str, answer: str, others: list[str], title: str | None = None) -> Probe:
    check = functools.partial(operator.eq, answer)
    documents = (*others, answer)
    return Probe(
        query,
        group="vectors",
        ability="ranking",
        panel="short",
        check=check,
        documents=documents,
        title=title,
    )
