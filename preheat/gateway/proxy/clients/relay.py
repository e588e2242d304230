"""Passing a reply on to the client."""

from __future__ import annotations

import time

from aiohttp import ClientResponse, HttpVersion11, web

from .. import headers, sockets
from ..endpoints import METERED
from ..gateway import Gateway
from ..metrics import HUNG_UP, Outcome
from ..upstreams.link import BROKEN
from .attempt import Reply
from .usage import Usage


async def relay(
    gateway: Gateway, request: web.BaseRequest, reply: Reply, outcome: Outcome
) -> web.StreamResponse:
    source = reply.response
    response = web.StreamResponse(status=source.status, headers=headers.to_client(source.headers))
    streamed = source.content_type == "text/event-stream"
    usage = Usage(reply.first, streamed=streamed)
    outcome.first_byte = time.monotonic()
    try:
        await gateway.begin(request, response)
        await _copy(reply, response, usage)
        if streamed and _ends_by_closing(source) and not usage.has_last_event():
            raise ConnectionResetError
        await response.write_eof()
        outcome.status, outcome.error = source.status, _error_of(reply, usage)
    except BROKEN:
        _cut(request, outcome)
    finally:
        # Unless the reply is whole, this closes the connection, and the engine stops generating.
        source.close()
        # OpenAI's SDK hangs up at the last event, which can be before the engine ends its reply.
        if outcome.status == HUNG_UP and streamed and usage.has_last_event():
            outcome.status, outcome.error = source.status, _error_of(reply, usage)
        if source.status == 200 and not reply.failed and request.rel_url.raw_path in METERED:
            outcome.tokens = usage.tokens(complete=outcome.status == 200)
    return response


async def _copy(reply: Reply, response: web.StreamResponse, usage: Usage) -> None:
    """This loop runs for every token. A write waits for a slow client, and then so does the engine."""
    read, write, feed = reply.response.content.readany, response.write, usage.feed
    chunk = reply.first
    while chunk:
        await write(chunk)
        feed(chunk)
        chunk = await read()


def _ends_by_closing(source: ClientResponse) -> bool:
    return source.content_length is None and "Transfer-Encoding" not in source.headers


def _error_of(reply: Reply, usage: Usage) -> str:
    if reply.failed or usage.has_error_event():
        return "engine_error"
    return "engine_refused" if reply.response.status >= 400 else ""


def _cut(request: web.BaseRequest, outcome: Outcome) -> None:
    """Close without the last chunk, so that the client cannot take the reply for a whole one."""
    transport = request.transport
    if transport is None or transport.is_closing():
        outcome.status = HUNG_UP
        return
    outcome.status, outcome.error = 502, "cut"
    if request.version >= HttpVersion11:
        transport.close()
    else:
        sockets.reset_on_close(transport.get_extra_info("socket"))
        transport.abort()
