"""Natural text from a corpus of phrases, and a measure of its length that needs no tokenizer."""

from __future__ import annotations

import bisect
import itertools
import random
import re
from collections.abc import Iterator, Mapping, Sequence

Corpus = Mapping[str, Sequence[str]]

_CHOICE = re.compile(r"\{([^{}]*\|[^{}]*)\}")
_SLOT = re.compile(r"<([a-z_]+)(\d?)>")
_PIECE = re.compile(r"[A-Za-z]{1,8}|\n|\S")
_WORD = re.compile(r"\S+\s*")


def weight(text: str) -> int:
    """Words, digits and signs: nearly proportional to tokens, within one kind of text."""
    return len(_PIECE.findall(text))


def written(corpus: Corpus, phrase: str, dice: random.Random) -> str:
    """`{a|b}` is one of its choices, `<name>` a phrase of that list, and `<name1>` the same one each time."""
    kept: dict[str, str] = {}

    def expand(text: str) -> str:
        return _SLOT.sub(fill, _CHOICE.sub(lambda choice: dice.choice(choice[1].split("|")), text))

    def fill(slot: re.Match[str]) -> str:
        if not slot[2] or slot[0] not in kept:
            others = [one for one in corpus[slot[1]] if one not in kept.values()] if slot[2] else None
            kept[slot[0]] = expand(dice.choice(others or corpus[slot[1]]))
        return kept[slot[0]]

    return expand(phrase)


def last_words(text: str, most: float) -> str:
    words = _WORD.findall(text)[::-1]
    count = bisect.bisect(list(itertools.accumulate(map(weight, words))), most + 0.5)
    return "".join(words[:count][::-1])


class Document:
    """A long run of one kind of text. Excerpts are cut from it, as writing each anew would be slow."""

    def __init__(self, corpus: Corpus, kind: str, seed: str, length: float) -> None:
        self._blocks: list[str] = []
        self._ends = [0]
        blocks = _blocks(corpus, kind, random.Random(seed))
        while self._ends[-1] <= length:
            self._blocks.append(next(blocks))
            self._ends.append(self._ends[-1] + weight(self._blocks[-1]))

    def excerpt(self, length: float, dice: random.Random) -> str:
        """It is cut at its start, so that the text which the model reads last is whole."""
        if length < 1:
            return ""
        end = dice.randrange(bisect.bisect(self._ends, length), len(self._ends))
        start = bisect.bisect(self._ends, self._ends[end] - length)
        left = length - (self._ends[end] - self._ends[start])
        return last_words(self._blocks[start - 1], left) + "".join(self._blocks[start:end])


def _blocks(corpus: Corpus, kind: str, dice: random.Random) -> Iterator[str]:
    """Every phrase has its turn before any has a second."""
    while True:
        for phrase in dice.sample(corpus[kind], len(corpus[kind])):
            text = written(corpus, phrase, dice).strip()
            if kind == "code":
                yield f"{text}\n\n"
            else:
                yield text[0].upper() + text[1:] + ("\n\n" if dice.random() < 0.2 else " ")
