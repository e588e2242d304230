"""Long documents with facts hidden in them."""

from __future__ import annotations

import functools
import operator

from preheat.quality.probes.probe import Probe
from preheat.quality.probes.tasks import NAMES, THINGS, Dice

LENGTHS = (512, 2048, 8192, 32768)
# Under the common tokenizers' average, so that a document is a little shorter than its length.
_CHARACTERS_A_TOKEN = 3.4
_ROOM = 160
_HIDDEN = {0.1: "cellar", 0.5: "garden gate", 0.9: "safe"}
_WHEN = ("At dawn", "Before lunch", "Later that day", "In the evening", "After the storm", "On Monday")
_DEEDS = ("mended", "painted", "borrowed", "sold", "cleaned", "lost", "found", "carried home", "wrapped up")
_KINDS = ("old", "green", "heavy", "small", "broken", "new", "dusty", "favourite")
_PLACES = (
    "near the mill",
    "by the river",
    "in the barn",
    "at the market",
    "behind the school",
    "on the hill",
)


def diary(tokens: int) -> list[str]:
    dice, sentences, left = Dice(tokens), [], tokens * _CHARACTERS_A_TOKEN
    while left > 0:
        when, who, deed, kind, thing, place = map(dice.one, (_WHEN, NAMES, _DEEDS, _KINDS, THINGS, _PLACES))
        sentences.append(f"{when}, {who} {deed} the {kind} {thing} {place}.")
        left -= len(sentences[-1]) + 1
    return sentences


def haystack(length: int, sanity: bool) -> list[Probe]:
    """An open question, then one for each fact. They share the document, which a prefix cache reads once."""
    sentences, dice = diary(length - _ROOM), Dice(length + 1)
    codes = {lock: str(dice.number(1000, 9999)) for lock in _HIDDEN.values()}
    for depth, lock in _HIDDEN.items():
        sentences.insert(int(depth * len(sentences)), f"The code of the {lock} is {codes[lock]}.")
    document, panel = " ".join(sentences), f"{length:,}-token" if sanity else None

    def asking(question: str, max_tokens: int) -> functools.partial[Probe]:
        title = f"(a diary of about {length:,} tokens) {question}"
        return functools.partial(Probe, f"{document}\n\n{question}", max_tokens, panel=panel, title=title)

    return [
        asking("Describe this village in your own words.", 24)(group="long"),
        *(
            asking(f"What is the code of the {lock}?", 24)(
                ability="recall", check=operator.methodcaller("__contains__", code)
            )
            for lock, code in codes.items()
        ),
    ]
