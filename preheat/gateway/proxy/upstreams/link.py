"""The connections to one engine."""

from __future__ import annotations

import asyncio
import socket
import weakref
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import aiohttp
from aiohttp.http import HttpProcessingError
from yarl import URL

from .. import sockets
from .patience import patience

CONNECT_SECONDS = 2.5
"""Room for a lost SYN."""
POOLED_SECONDS = 2.0
"""uvicorn and llama.cpp close an idle connection after 5 s."""

BROKEN = (aiohttp.ClientError, HttpProcessingError, OSError, RuntimeError)
"""aiohttp raises RuntimeError for a read of a connection that has closed."""


@dataclass
class Delivery:
    reused: bool = False
    """The request went on a connection from the pool, which the engine may have been closing."""


class Link:
    def __init__(self, url: str, silence: float) -> None:
        self._url, self._silence = url.rstrip("/"), silence
        self._sockets: weakref.WeakSet[socket.socket] = weakref.WeakSet()
        self._trusted = False
        self.pooled = self._session(keepalive_timeout=POOLED_SECONDS)
        self.fresh = self._session(force_close=True)

    def url(self, target: str) -> URL:
        return URL(self._url + target, encoded=True)

    @property
    def port(self) -> int:
        return self.url("").port or 0

    async def accepts(self) -> bool:
        return await knock(self.url("").host or "", self.port, CONNECT_SECONDS) is None

    def trust(self, trusted: bool) -> None:
        """An engine that accepts connections may take its time over reading a body. Another may not.

        Keep-alive probes end the quiet connections to a dead node, but not those with bytes on their way."""
        if trusted != self._trusted:
            self._trusted = trusted
            for sock in self._sockets:
                sockets.limit_delivery(sock, 0 if trusted else self._silence)

    async def close(self) -> None:
        await self.pooled.close()
        await self.fresh.close()

    def _socket(self, address: aiohttp.AddrInfoType) -> socket.socket:
        sock = socket.socket(*address[:3])
        sockets.keep_alive(sock, self._silence)
        if not self._trusted:
            sockets.limit_delivery(sock, self._silence)
        self._sockets.add(sock)
        asyncio.get_running_loop().call_later(CONNECT_SECONDS, sockets.end_if_connecting, sock)
        return sock

    def _session(self, **pooling: Any) -> aiohttp.ClientSession:
        tracing = aiohttp.TraceConfig()
        tracing.on_connection_reuseconn.append(_note_reuse)
        return aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, socket_factory=self._socket, **pooling),
            timeout=aiohttp.ClientTimeout(total=None),
            cookie_jar=aiohttp.DummyCookieJar(),
            skip_auto_headers=("Accept", "Accept-Encoding", "Content-Type", "User-Agent"),
            auto_decompress=False,
            read_bufsize=1 << 16,
            trace_configs=[tracing],
        )


async def knock(host: str, port: int, seconds: float) -> OSError | None:
    """Why no TCP connection could be made."""
    try:
        async with patience(seconds):
            transport, _ = await asyncio.get_running_loop().create_connection(asyncio.Protocol, host, port)
    except OSError as error:
        return error
    except ValueError as error:
        return OSError(f"{host} is no address: {error}")
    transport.close()
    return None


async def _note_reuse(_: aiohttp.ClientSession, context: SimpleNamespace, __: object) -> None:
    if context.trace_request_ctx:
        context.trace_request_ctx.reused = True
