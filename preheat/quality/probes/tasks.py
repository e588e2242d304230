"""Generated tasks with one right answer. Two examples come first, so that any model answers at once."""

from __future__ import annotations

import functools
import random
import re
from collections.abc import Callable, Sequence
from typing import TypeVar

from preheat.quality.probes.probe import Probe

Item = TypeVar("Item")

NAMES = ("Ada", "Ben", "Cleo", "Dan", "Eva", "Finn", "Gus", "Hana", "Ivan", "June")
THINGS = ("apple", "boat", "chair", "drum", "egg", "fork", "glove", "hat", "key", "lamp", "map", "net")
_A_KIND = 4


class Dice:
    """Python promises the same numbers from `random()` in every version, and from no other method."""

    def __init__(self, seed: int) -> None:
        self._next = random.Random(seed).random

    def number(self, low: int, high: int) -> int:
        return low + int(self._next() * (high - low + 1))

    def some(self, items: Sequence[Item], count: int) -> list[Item]:
        return sorted(items, key=lambda _: self._next())[:count]

    def one(self, items: Sequence[Item]) -> Item:
        return items[self.number(0, len(items) - 1)]


def _lookup(dice: Dice) -> tuple[str, str]:
    pairs = list(zip(dice.some(NAMES, 3), dice.some(THINGS, 3), strict=True))
    name, thing = dice.one(pairs)
    return " ".join(f"{who} has the {what}." for who, what in pairs) + f" So {name} has the", thing


def _addition(dice: Dice) -> tuple[str, str]:
    one, other = dice.number(11, 59), dice.number(2, 39)
    return f"{one} + {other} =", str(one + other)


def _copy(dice: Dice) -> tuple[str, str]:
    code = f"{dice.one(THINGS)}{dice.number(100, 999)}"
    return f"Code: {code}. Again:", code


def _series(dice: Dice) -> tuple[str, str]:
    start, step = dice.number(1, 20), dice.number(2, 5)
    return ", ".join(str(start + step * n) for n in range(4)) + ",", str(start + step * 4)


def _largest(dice: Dice) -> tuple[str, str]:
    numbers = dice.some(range(10, 99), 3)
    return f"max({', '.join(map(str, numbers))}) ==", str(max(numbers))


def _product(dice: Dice) -> tuple[str, str]:
    one, other = dice.number(23, 97), dice.number(13, 89)
    return f"{one} * {other} =", str(one * other)


_KINDS: tuple[Callable[[Dice], tuple[str, str]], ...] = (
    _lookup,
    _copy,
    _addition,
    _series,
    _largest,
    _product,
)


def tasks() -> list[Probe]:
    """The kinds take turns, so that the first few cover them all."""
    by_kind = [_of_kind(kind, Dice(seed)) for seed, kind in enumerate(_KINDS)]
    return [probe for turn in zip(*by_kind, strict=True) for probe in turn]


def _of_kind(kind: Callable[[Dice], tuple[str, str]], dice: Dice) -> list[Probe]:
    examples = "".join(" ".join(kind(dice)) + "\n" for _ in range(2))
    return [
        Probe(
            examples + question,
            6,
            chat=False,
            ability="tasks",
            check=functools.partial(_begins_with, answer),
            title=question,
        )
        for question, answer in (kind(dice) for _ in range(_A_KIND))
    ]


def _begins_with(expected: str, answer: str) -> bool:
    return re.match(rf"\W*{expected}\b", answer) is not None
