"""Request bodies of natural text: a serial number, background to fill the length, and a task."""

from __future__ import annotations

import random
from typing import Any

from preheat.agent.load.prompts import Bodies
from preheat.agent.load.prose import Corpus, Document, last_words, weight, written

_KINDS = ("prose", "prose", "code", "prose")
_SPARE = 1 << 14
_FEWEST_WORDS = 300


def heading(dice: random.Random) -> str:
    """A prefix cache matches from the start, so this makes all of a prompt new."""
    return f"Note {dice.randrange(10**7, 10**8)}.\n"


def task(corpus: Corpus, kind: str, turn: int, dice: random.Random, output_len: int) -> tuple[str, str]:
    """A situation, and a question about it whose answer should outlast `output_len`."""
    tasks = corpus[f"{kind}_task"]
    situation, _, question = written(corpus, tasks[turn % len(tasks)], dice).strip().rpartition("\n")
    words = max(-(-output_len // 100) * 100, _FEWEST_WORDS)
    manner = written(corpus, f"<{kind}_manner>", dice)
    return " ".join(situation.split()) + " ", f"{question} {manner}, in at least {words} words."


class TextPrompts(Bodies):
    """The dialect's `overhead` counts the heading, and its `rates` are tokens for each unit of weight."""

    def __init__(self, dialect: dict[str, Any], shape: dict[str, Any], salt: str, corpus: Corpus) -> None:
        super().__init__(dialect, shape, salt)
        self._corpus, self._rates, seed = corpus, dialect["rates"], shape["seed"]
        self._documents = {
            kind: Document(corpus, kind, f"{seed} {kind}", _SPARE + shape["input_len"] / self._rates[kind])
            for kind in set(_KINDS)
        }
        self._prefix = self._shared(self._fitted(shape["prefix_len"])) if shape["prefix_len"] else ""

    def _prompt(self, number: int, length: int, output_len: int) -> str:
        dice = random.Random(f"{self._shape['seed']} {number}")
        rounds, place = divmod(number, len(_KINDS))
        kind = _KINDS[place]
        turn = self._shape["seed"] + rounds * _KINDS.count(kind) + _KINDS[:place].count(kind)
        situation, question = task(self._corpus, kind, turn, dice, output_len)
        left = self._fitted(length) - self._dialect["overhead"]
        # Without its whole question a model has nothing to answer, so only a text to embed may lose it.
        whole = question if self._dialect["path"].endswith("completions") else ""
        ending = max(last_words(situation + question, max(left / self._rates["task"], 1)), whole, key=len)
        left -= weight(ending) * self._rates["task"]
        background = self._documents[kind].excerpt(left / self._rates[kind] - 2, dice).rstrip()
        own = heading(random.Random(f"{self._salt} {number}")) + (background and f"{background}\n\n") + ending
        return self._prefix + own + str(self._dialect["cue"])

    def _shared(self, tokens: float) -> str:
        head = heading(random.Random(f"{self._salt} prefix"))
        length, seed = tokens / self._rates["prose"] - weight(head), f"{self._shape['seed']} prefix"
        return head + Document(self._corpus, "prose", seed, length).excerpt(length, random.Random(seed))

    def _fitted(self, tokens: int) -> float:
        """Lengths are estimates, so they stay clear of the end of the context."""
        room, shape = self._dialect["room"], self._shape
        if room is None:
            return tokens
        output = shape["output_len"] if self._dialect["path"].endswith("completions") else 0
        return float(tokens * min(0.9 * (room - output) / (shape["input_len"] + shape["prefix_len"]), 1))

    def _query(self) -> str:
        return self._corpus["query"][0]
