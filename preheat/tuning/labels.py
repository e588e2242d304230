"""A trial in a few words: what differs from the recipe as it is."""

from __future__ import annotations

import json
from collections.abc import Iterator

from preheat.engines.companions import json_object
from preheat.spec.values import CONTROL_CHARACTER
from preheat.tuning.records import Search, Values

AS_IT_IS = "the recipe as it is"


def label_of(search: Search, values: Values) -> str:
    return ", ".join(differences(search, values))


def differences(search: Search, values: Values) -> list[str]:
    changes = search.changes(values).items()
    return [one_line(word) for flag, value in changes for word in _words(search, flag, value)] or [AS_IT_IS]


def one_line(text: str) -> str:
    """An engine's log or a value may hold line breaks and terminal escapes."""
    return " ".join(CONTROL_CHARACTER.sub(" ", text).split())


def clipped(text: str, width: int) -> str:
    return text if len(text) <= width else text[: width - 1] + "…"


def _words(search: Search, flag: str, value: str) -> Iterator[str]:
    """Of a JSON object, only the keys that differ from the recipe's."""
    ours, own = json_object(value), json_object(search.own[flag])
    if not (ours and own) or ours == own:
        yield f"{flag}={value}" if value else f"without {flag}"
        return
    for key in ours | own:
        if key not in ours:
            yield f"without {flag}.{key}"
        elif key not in own or ours[key] != own[key]:
            yield f"{flag}.{key}={ours[key] if isinstance(ours[key], str) else json.dumps(ours[key])}"
