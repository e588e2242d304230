"""The order of the questions. Each round has some of every kind, so a slow engine still gets a spread."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from preheat.quality.probes.cases import probe_of
from preheat.quality.probes.haystack import LENGTHS, haystack
from preheat.quality.probes.probe import Probe
from preheat.quality.probes.prompts import openings, questions
from preheat.quality.probes.rankings import long_ranking, rankings
from preheat.quality.probes.tasks import tasks
from preheat.quality.probes.tools import tool_calls
from preheat.spec.quality import Case, Quality

AT_ONCE = 4
_ROUNDS = 3
_UNKNOWN_CONTEXT = 1024
_POOLED_LENGTHS = (256, 2048, 8192)


@dataclass(frozen=True)
class Batch:
    """Probes that are sent together."""

    probes: tuple[Probe, ...]
    pace: str
    """Batches of one pace take about the same time a token."""
    again: bool = False
    """They have been asked already. The difference is the release's own noise."""
    after: Probe | None = None
    """It is quick only if that one has filled the prefix cache."""


@dataclass(frozen=True)
class Traits:
    generates: bool
    chats: bool
    tools: bool
    context: int | None
    reasons: bool = False


def first_probe(generates: bool) -> Probe:
    return questions(sanity=True)[0] if generates else rankings()[0]


def batches(traits: Traits, settings: Quality, cases: Sequence[Case]) -> list[Batch]:
    longest = min(traits.context or _UNKNOWN_CONTEXT, settings.longest_prompt)
    of_round = _generating if traits.generates else _pooling
    ours = [batch for number in range(settings.rounds) for batch in of_round(number, traits, longest)]
    if traits.reasons:
        # Each of these takes a whole thought, and would leave no time for the longer documents.
        ours.sort(key=lambda batch: batch.probes[0].ability in ("tools", "recall"))
    # An operator's prompts may be long, so each goes alone.
    return ours + [Batch((probe_of(case),), "case") for case in cases]


def _generating(number: int, traits: Traits, longest: int) -> Iterator[Batch]:
    texts = _share(openings(sanity=not traits.chats), number)
    chats = _share(questions(sanity=traits.chats), number)
    yield Batch(texts, "short")
    yield Batch(chats, "short")
    # In other company than the first time, as a batch's size and order change the arithmetic.
    yield Batch((*chats[:1], *texts[:0:-1]), "short", again=True)
    yield Batch((*texts[:1], *chats[:0:-1]), "short", again=True)
    if traits.tools:
        yield from _spread(_share(tool_calls(), number), "tools", together=traits.reasons)
    for length in LENGTHS[number : number + 1 if number + 1 < _ROUNDS else None]:
        if length <= longest:
            opening, *facts = haystack(length, sanity=traits.chats)
            yield Batch((opening,), "long")
            yield Batch((opening,), "cached", again=True)
            # llama.cpp's slots share one context.
            roomy = AT_ONCE * length <= (traits.context or 0)
            yield from _spread(facts, "facts", traits.reasons and roomy, opening)
    mine = _share(tasks(), number)
    yield from (Batch(mine[start : start + AT_ONCE], "tasks") for start in range(0, len(mine), AT_ONCE))


def _pooling(number: int, traits: Traits, longest: int) -> Iterator[Batch]:
    queries = _share(rankings(), number)
    yield Batch(queries, "short")
    yield from (Batch((query,), "short", again=True) for query in queries)
    if _POOLED_LENGTHS[number] <= longest:
        yield Batch((long_ranking(_POOLED_LENGTHS[number]),), "long")


def _spread(probes: Sequence[Probe], pace: str, together: bool, after: Probe | None = None) -> list[Batch]:
    groups = [tuple(probes)] if together else [(probe,) for probe in probes]
    return [Batch(group, pace, after=after) for group in groups]


def _share(probes: Sequence[Probe], number: int) -> tuple[Probe, ...]:
    size = len(probes) // _ROUNDS
    return tuple(probes[number * size : (number + 1) * size])
