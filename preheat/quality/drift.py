"""How far one answer lies from another, from 0 to 1."""

from __future__ import annotations

import base64
import itertools
import math
import re
import struct
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from preheat.quality.records import Position, Reply

_LARGEST_HALF = 65504.0


@dataclass(frozen=True)
class Distance:
    """A sum over positions, so that those of several answers can be pooled."""

    total: float = 0.0
    positions: int = 0
    from_text: int = 0
    """How many of the answers had no log-probabilities on one side."""

    @property
    def mean(self) -> float:
        return self.total / self.positions if self.positions else 0.0

    def __add__(self, other: Distance) -> Distance:
        return Distance(
            self.total + other.total, self.positions + other.positions, self.from_text + other.from_text
        )


def distance(one: Reply, other: Reply) -> Distance:
    """An error counts only where `other`, the reference, had an answer."""
    if one.failed or other.failed:
        return Distance() if other.failed else Distance(1.0, 1)
    if one.vector and other.vector:
        return Distance(_between_vectors(unpacked(one.vector), unpacked(other.vector)), 1)
    if found := list(_between_positions(one.positions, other.positions)):
        return Distance(sum(found), len(found))
    return _between_texts(one.text, other.text)


def pooled(pairs: Iterable[tuple[Reply, Reply]]) -> dict[str, Distance]:
    """By group."""
    groups: dict[str, Distance] = {}
    for one, other in pairs:
        if one.group:
            groups[one.group] = groups.get(one.group, Distance()) + distance(one, other)
    return groups


def noise_of(pairs: Iterable[tuple[Reply, Reply]]) -> dict[str, float]:
    """From two answers of one release to each prompt."""
    groups = pooled(pair for pair in pairs if not (pair[0].failed or pair[1].failed))
    groups |= {"all": sum(groups.values(), Distance())} if groups else {}
    return {group: round(found.mean, 5) for group, found in groups.items()}


def packed(numbers: Sequence[float]) -> str:
    held = (max(-_LARGEST_HALF, min(number, _LARGEST_HALF)) for number in numbers)
    return base64.b64encode(struct.pack(f"<{len(numbers)}e", *held)).decode()


def unpacked(text: str) -> tuple[float, ...]:
    data = base64.b64decode(text)
    return struct.unpack(f"<{len(data) // 2}e", data)


def _between_positions(ours: Sequence[Position], theirs: Sequence[Position]) -> Iterator[float]:
    """Up to and including the first token that differs, after which the two have other contexts."""
    for one, other in zip(ours, theirs, strict=False):
        # llama.cpp gives no probabilities for a token that it took from a draft.
        if one.top and other.top:
            yield _total_variation(one.top, other.top)
        if one.token is None or one.token != other.token:
            return


def _total_variation(one: Mapping[str, float], other: Mapping[str, float]) -> float:
    """A token that one side does not list is no likelier there than the last that it does."""
    tokens = one.keys() | other.keys()
    gaps = [
        one.get(token, min(other.get(token, 1), *one.values()))
        - other.get(token, min(one.get(token, 1), *other.values()))
        for token in tokens
    ]
    return min(max(sum(gap for gap in gaps if gap > 0), -sum(gap for gap in gaps if gap < 0)), 1.0)


def _between_texts(one: str, other: str) -> Distance:
    """The same measure, with each word taken as certain."""
    pairs = list(itertools.zip_longest(*(re.findall(r"[a-zA-Z]+|\S", text) for text in (one, other))))
    parted = next((place for place, (ours, theirs) in enumerate(pairs, 1) if ours != theirs), None)
    return Distance(1.0 if parted else 0.0, parted or len(pairs), from_text=1)


def _between_vectors(one: Sequence[float], other: Sequence[float]) -> float:
    """Lengths count as well as the angle: an index of the old vectors depends on both."""
    if len(one) != len(other):
        return 1.0
    return math.dist(one, other) / (math.hypot(*one) + math.hypot(*other) or 1)
