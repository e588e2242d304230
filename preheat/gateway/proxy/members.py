"""Where a body's top-level fields are, found without parsing or copying it."""

from __future__ import annotations

import asyncio
import json
import re
from dataclasses import dataclass
from email.message import Message

WINDOW = 1 << 17
"""Other requests get a turn after each of these, so that a large body stalls no stream."""

_NAME = re.compile(rb'"(model|messages|input|prompt|previous_response_id)"')
_LONGEST_NAME = len('"previous_response_id"')
_COLON = re.compile(rb"\s*:\s*")
_STRING = re.compile(rb'"(?:[^"\\]|\\.){0,1024}"')
_MODEL_PART = re.compile(
    rb'^content-disposition:\s*form-data\s*;\s*name=(?:"model"|model)\s*$', re.IGNORECASE | re.MULTILINE
)


@dataclass(frozen=True)
class Text:
    """A field's value, and the bytes that spell it."""

    value: str
    start: int
    end: int


class _Position:
    """How deep in a JSON document an offset is, and whether in a string."""

    def __init__(self, body: bytearray) -> None:
        self._body = body
        self._offset = self.depth = self.quoted = 0

    def advance(self, offset: int) -> None:
        if offset <= self._offset:
            return
        text = bytes(self._body[self._offset : offset])
        if b"\\" in text:
            text = text.replace(b"\\\\", b"").replace(b'\\"', b"")
        self._offset = offset + text.endswith(b"\\")
        pieces = text.split(b'"')
        bare = b"".join(pieces[self.quoted :: 2])
        self.quoted ^= (len(pieces) - 1) % 2
        self.depth += bare.count(b"{") + bare.count(b"[") - bare.count(b"}") - bare.count(b"]")


async def json_members(body: bytearray) -> dict[str, int]:
    """Where the values of the fields that routing reads begin. As in the engines, the last of a name wins."""
    position, members = _Position(body), {}
    for start in range(0, len(body), WINDOW):
        if start:
            position.advance(start)
            await asyncio.sleep(0)
        for name in _NAME.finditer(body, start, start + WINDOW + _LONGEST_NAME):
            if name.start() < start + WINDOW and (colon := _COLON.match(body, name.end())):
                position.advance(name.start())
                if position.depth == 1 and not position.quoted:
                    members[name[1].decode()] = colon.end()
    return members


def json_text(body: bytearray, start: int | None) -> Text | None:
    """The short string that begins there, if one does."""
    if start is None or not (found := _STRING.match(body, start)):
        return None
    try:
        return Text(json.loads(found[0]), start, found.end())
    except ValueError:
        return None


async def form_model(body: bytearray, content_type: str) -> Text | None:
    """The `model` field of a multipart form."""
    header = Message()
    header["Content-Type"] = content_type
    delimiter = b"\r\n--" + header.get_boundary("").encode(errors="replace")
    model, start = None, body.find(delimiter[2:])
    while start >= 0 and (end := body.find(delimiter, start + 1)) >= 0:
        blank = body.find(b"\r\n\r\n", start, min(end, start + 8192))
        if blank >= 0 and end - blank <= 1024 and _MODEL_PART.search(body, start, blank):
            model = Text(body[blank + 4 : end].decode(errors="replace"), blank + 4, end)
        start = end
        await asyncio.sleep(0)
    return model
