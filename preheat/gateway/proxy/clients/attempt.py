"""Sending a request to one upstream, as far as the first byte of its reply's body."""

from __future__ import annotations

import errno
from dataclasses import dataclass

import aiohttp
from aiohttp import web

from .. import headers
from ..bodies import Body
from ..upstreams.link import BROKEN, Delivery
from ..upstreams.upstream import Upstream


class Undelivered(Exception):
    """The engine never saw the request."""


class Lost(Exception):
    """The engine may have seen the request, and may have died of it."""


class _Stale(Exception):
    pass


@dataclass(frozen=True)
class Reply:
    response: aiohttp.ClientResponse
    first: bytes

    @property
    def failed(self) -> bool:
        """A vLLM whose core has died answers a stream with 200 and an error."""
        return self.response.status >= 500 or self.first.startswith(b'data: {"error"')


async def attempt(upstream: Upstream, request: web.BaseRequest, body: Body, model: str) -> Reply:
    try:
        return await _send(upstream, upstream.link.pooled, request, body, model)
    except _Stale:
        if not upstream.up:
            raise Lost("it closed the connection") from None
    try:
        return await _send(upstream, upstream.link.fresh, request, body, model)
    except Undelivered:
        raise Lost("it closed the connection, and accepts no other") from None


async def _send(
    upstream: Upstream, session: aiohttp.ClientSession, request: web.BaseRequest, body: Body, model: str
) -> Reply:
    size, data = body.naming(model)
    sent = headers.to_engine(request.headers)
    sent.update(upstream.credentials, **{"Content-Length": str(size)})
    query, delivery = request.rel_url.raw_query_string, Delivery()
    url = upstream.link.url(request.rel_url.raw_path + (f"?{query}" if query else ""))
    try:
        response = await session.request(
            request.method, url, data=data, headers=sent, allow_redirects=False, trace_request_ctx=delivery
        )
    except aiohttp.ClientConnectorError as error:
        upstream.fail(str(error))
        raise Undelivered from None
    except BROKEN as error:
        if getattr(error, "errno", None) in (errno.ETIMEDOUT, errno.EHOSTUNREACH):
            upstream.fail("its node is silent")
        raise (_Stale if delivery.reused else Lost)("it closed the connection") from None
    return await _first_byte(response)


async def _first_byte(response: aiohttp.ClientResponse) -> Reply:
    try:
        first = await response.content.readany()
    except BaseException as error:
        response.close()
        if not isinstance(error, BROKEN):
            raise
    else:
        if first or response.content_type != "text/event-stream":
            return Reply(response, first)
    raise Lost("it closed the connection after its headers")
