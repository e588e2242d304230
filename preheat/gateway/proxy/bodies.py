"""Requests' bodies, which are kept until a reply begins so that they can be sent again."""

from __future__ import annotations

import asyncio
import json
from collections.abc import AsyncIterator
from dataclasses import dataclass

from aiohttp import HttpVersion11, web

from .formats import MIB, Limits
from .members import WINDOW, Text, form_model, json_members, json_text
from .refusals import Refusal


@dataclass
class Buffered:
    """The bytes of all bodies."""

    size: int = 0


class Body:
    def __init__(self, buffered: Buffered) -> None:
        self._buffered = buffered
        self._form = False
        self.data = bytearray()
        self.members: dict[str, int] = {}
        self.model: Text | None = None

    async def read(self, request: web.BaseRequest, limits: Limits) -> None:
        if request.headers.get("Content-Encoding", "identity").lower() != "identity":
            raise Refusal(415, "compressed_body", "The gateway takes no compressed body. Send it as it is.")
        self._require_room(request.content_length or 0, limits)
        if request.headers.get("Expect", "").lower() == "100-continue" and request.version == HttpVersion11:
            await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        while chunk := await _next_chunk(request, limits.stall_seconds):
            self._require_room(len(chunk), limits)
            self._buffered.size += len(chunk)
            self.data += chunk
        await self._find_model(request.headers.get("Content-Type", ""))

    def naming(self, model: str) -> tuple[int, bytes | AsyncIterator[memoryview]]:
        """Its length and its bytes, with that name as its `model`."""
        pieces = [memoryview(self.data)]
        if self.model and self.model.value != model:
            name = (model if self._form else json.dumps(model)).encode()
            pieces = [pieces[0][: self.model.start], memoryview(name), pieces[0][self.model.end :]]
        size = sum(map(len, pieces))
        return size, b"".join(pieces) if size <= WINDOW else _windows(pieces)

    def release(self) -> None:
        self._buffered.size -= len(self.data)
        self.data = bytearray()

    async def _find_model(self, content_type: str) -> None:
        self._form = content_type.lower().startswith("multipart/form-data")
        if self._form:
            self.model = await form_model(self.data, content_type)
        else:
            self.members = await json_members(self.data)
            self.model = json_text(self.data, self.members.get("model"))

    def _require_room(self, more: int, limits: Limits) -> None:
        if len(self.data) + more > limits.body_bytes:
            limit = f"{limits.body_bytes / MIB:g} MiB"
            raise Refusal(413, "body_too_large", f"The request's body is over the gateway's limit, {limit}.")
        if self._buffered.size + more > limits.buffered_bytes:
            limit = f"{limits.buffered_bytes / MIB:g} MiB"
            message = f"Requests with no reply yet fill the gateway's {limit} for bodies. Try again shortly."
            raise Refusal(429, "buffers_full", message)


async def _next_chunk(request: web.BaseRequest, seconds: float) -> bytes:
    try:
        if request.content.is_eof():
            return request.content.read_nowait()
        async with asyncio.timeout(seconds):
            return await request.content.readany()
    except TimeoutError:
        raise Refusal(408, "body_stalled", f"None of the request's body came for {seconds:g} s.") from None
    except web.RequestPayloadError:
        raise Refusal(400, "body_malformed", "The request's body is not valid HTTP.") from None


async def _windows(pieces: list[memoryview]) -> AsyncIterator[memoryview]:
    for piece in pieces:
        for start in range(0, len(piece), WINDOW):
            yield piece[start : start + WINDOW]
