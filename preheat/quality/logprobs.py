"""Reads the log-probabilities in a reply, in the chat route's format or the older one."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from preheat.quality.records import Position

TOP = 10
# Some builds name a token as their vocabulary spells it, and others as it reads.
_SPELLING = str.maketrans({"\u0120": " ", "\u2581": " ", "\u010a": "\n"})


def positions_in(document: Any, names_choice: bool = True) -> tuple[Position, ...]:
    """Empty if the format is not known. Without `names_choice`, the likeliest token was chosen."""
    try:
        found = document["choices"][0]["logprobs"]
        if found.get("content"):
            rows = [
                (each["token"], [(top["token"], top["logprob"]) for top in each.get("top_logprobs") or ()])
                for each in found["content"]
            ]
        else:
            tops = (list((top or {}).items()) for top in found["top_logprobs"])
            rows = list(zip(found["tokens"], tops, strict=True))
        return tuple(_position(token if names_choice else None, top) for token, top in rows)
    except (AttributeError, LookupError, TypeError, ValueError):
        return ()


def _position(token: str | None, top: Iterable[tuple[str, float | None]]) -> Position:
    """Tokens that read alike, such as parts of characters, count as one."""
    chances = defaultdict[str, float](float)
    for name, logprob in top:
        if logprob is not None and not math.isnan(logprob):
            chances[name.translate(_SPELLING)] += math.exp(min(logprob, 0))
    leaders = [name for name, chance in chances.items() if chance == max(chances.values())]
    if token is None and len(leaders) == 1:
        token = leaders[0]
    return Position(
        token=token and token.translate(_SPELLING),
        top={name: round(chance, 5) for name, chance in chances.items()},
    )
