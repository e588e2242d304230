"""The clients' connections, and the limits on those that have no request."""

from __future__ import annotations

import asyncio
import contextlib
import time
from collections import OrderedDict

from aiohttp import web

from ..gateway import Gateway
from .api import answer

RETIRING_IDLE_SECONDS = 6.0
"""Closing a connection races with its client's next request. The SDKs give one up after 5 s."""


class Connections(web.Server):
    def __init__(self, gateway: Gateway) -> None:
        super().__init__(
            self._answer,
            handler_cancellation=True,
            access_log=None,
            auto_decompress=False,
            read_bufsize=1 << 16,
            max_field_size=1 << 15,
            keepalive_timeout=86_400,
        )
        self._gateway = gateway
        self._idle_since: OrderedDict[web.RequestHandler, float] = OrderedDict()
        self.requests = 0

    def connection_made(self, handler: web.RequestHandler, transport: asyncio.Transport) -> None:
        super().connection_made(handler, transport)
        self._note_idle(handler)

    def connection_lost(self, handler: web.RequestHandler, exc: BaseException | None = None) -> None:
        super().connection_lost(handler, exc)
        self._idle_since.pop(handler, None)

    def close_expired(self) -> None:
        seconds = self._gateway.settings.limits.idle_seconds
        if self._gateway.retiring:
            seconds = min(seconds, RETIRING_IDLE_SECONDS)
        while self._idle_since and next(iter(self._idle_since.values())) < time.monotonic() - seconds:
            self.close_longest_idle()

    def close_longest_idle(self) -> None:
        with contextlib.suppress(KeyError):
            self._idle_since.popitem(last=False)[0].force_close()

    async def _answer(self, request: web.BaseRequest) -> web.StreamResponse:
        self._idle_since.pop(request.protocol, None)
        self.requests += 1
        try:
            return await answer(self._gateway, request)
        except ConnectionError:
            return web.Response()  # The client has gone, which aiohttp would log as a fault.
        finally:
            self.requests -= 1
            if request.transport:
                self._note_idle(request.protocol)

    def _note_idle(self, handler: web.RequestHandler) -> None:
        self._idle_since[handler] = time.monotonic()
        if len(self._idle_since) > self._gateway.settings.limits.idle_connections:
            self.close_longest_idle()
