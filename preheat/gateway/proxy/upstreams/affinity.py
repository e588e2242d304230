"""Which replica has a conversation's prefix in its cache.

A request continues a conversation when it extends an earlier request. Requests that only begin alike, with
one system prompt or the same examples, do not, and so they are spread."""

from __future__ import annotations

import json
import re
from collections import OrderedDict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ..formats import MIB

REMEMBERED = 65_536
PARSED = MIB
"""What lies further into a prompt is not read, since parsing it all would stall every stream."""
WORTH_REPEATING = 4096
"""The same request again goes to the same replica only if it has this many bytes."""
_BLOCK = 512
_PROMPTS = ("messages", "input", "prompt")
_FIRST_MESSAGE, _NEXT_MESSAGE = re.compile(r"\[\s*(?=\{)"), re.compile(r"\s*,\s*(?=\{)")
_decode = json.JSONDecoder().raw_decode


@dataclass(frozen=True)
class Conversation:
    prefixes: tuple[int, ...] = ()
    """A hash of all up to each of its turns."""
    size: int = 0


def conversation_of(model: str, body: bytearray, members: dict[str, int]) -> Conversation:
    field = next((name for name in _PROMPTS if name in members), None)
    if field is None:
        return Conversation()
    opening = body[members[field] : members[field] + PARSED].decode(errors="replace")
    prefixes = [hash(model)]
    try:
        for turn in _turns(opening):
            prefixes.append(hash((prefixes[-1], turn)))
    except (ValueError, TypeError, RecursionError):
        prefixes.append(hash((model, opening)))
    return Conversation(tuple(prefixes[1:]), len(body))


def _turns(opening: str) -> Iterator[object]:
    """A conversation's messages, or the blocks of a text or of token ids."""
    if not (mark := _FIRST_MESSAGE.match(opening)):
        prompt = _decode(opening)[0]
        sequence = prompt if isinstance(prompt, str) else tuple(prompt)
        yield from (sequence[start : start + _BLOCK] for start in range(0, len(sequence), _BLOCK))
    instructions = ""
    while mark:
        message, end = _decode(opening, mark.end())
        if message.get("role") in ("system", "developer"):
            instructions += _text(message)
        else:
            yield instructions + _text(message)
            instructions = ""
        mark = _NEXT_MESSAGE.match(opening, end)


def _text(value: Any) -> str:
    """Clients move `cache_control` between turns, and with it turn a string into a list of parts."""
    if isinstance(value, dict):
        return "".join(_text(value[name]) for name in sorted(value) if name not in ("cache_control", "type"))
    return "".join(map(_text, value)) if isinstance(value, list) else str(value)


class Affinity:
    def __init__(self, capacity: int = REMEMBERED) -> None:
        self._capacity = capacity
        self._seen: OrderedDict[int, tuple[str, int]] = OrderedDict()

    def replica_of(self, conversation: Conversation) -> str | None:
        prefixes = conversation.prefixes
        for prefix in reversed(prefixes):
            if seen := self._seen.get(prefix):
                replica, turns = seen
                if len(prefixes) > turns or (prefix == prefixes[-1] and conversation.size >= WORTH_REPEATING):
                    return replica
        return None

    def remember(self, conversation: Conversation, replica: str) -> None:
        # The last but one as well: some clients add retrieved text to the last turn, and drop it afterwards.
        for prefix in conversation.prefixes[-2:]:
            self._seen[prefix] = replica, len(conversation.prefixes)
            self._seen.move_to_end(prefix)
        while len(self._seen) > self._capacity:
            self._seen.popitem(last=False)
