"""The choice among a model's usable replicas."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Protocol, TypeVar

SLACK = 4
RATIO = 1.25
"""A conversation leaves a replica that has over RATIO times the least busy one's requests, plus SLACK."""


class Candidate(Protocol):
    @property
    def replica(self) -> str: ...

    in_flight: int
    last_chosen: int


C = TypeVar("C", bound=Candidate)


def choose(usable: Sequence[C], cached_on: str | None = None, failed: Collection[str] = ()) -> C:
    candidates = [each for each in usable if each.replica not in failed] or usable
    least = min(candidates, key=lambda each: (each.in_flight, each.last_chosen))
    bound = least.in_flight * RATIO + SLACK
    return next((each for each in candidates if each.replica == cached_on and each.in_flight <= bound), least)
