"""A trial in a few words: what differs from the recipe as it is."""

from __future__ import annotations

from preheat.spec.values import CONTROL_CHARACTER
from preheat.tuning.records import Search, Values

AS_IT_IS = "the recipe as it is"


def label_of(search: Search, values: Values) -> str:
    changes = search.changes(values)
    words = [f"{flag}={value}" if value else f"without {flag}" for flag, value in changes.items()]
    return one_line(", ".join(words)) or AS_IT_IS


def one_line(text: str) -> str:
    """An engine's log or a value may hold line breaks and terminal escapes."""
    return " ".join(CONTROL_CHARACTER.sub(" ", text).split())
