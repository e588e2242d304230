"""An HTTP/1.1 client that hands over each piece of a reply as it arrives, cheaply enough to time tokens."""

from __future__ import annotations

import asyncio
import os
import time
import urllib.parse
from collections.abc import Callable
from typing import Any, cast

from preheat.agent.calls import Failure

_LONGEST_HEAD = 1 << 16


class Overdue(Exception):
    """The reply's deadline passed."""


class Target:
    """A server, and the key that it wants."""

    def __init__(self, url: str, key: str | None = None) -> None:
        parts = urllib.parse.urlsplit(url)
        self.secure = parts.scheme == "https"
        self.host = parts.hostname or ""
        self.port = parts.port or (443 if self.secure else 80)
        self._base = urllib.parse.quote(parts.path, safe="/%")
        self._headers = f"Host: {parts.netloc}\r\nUser-Agent: preheat\r\nAccept: */*\r\n"
        if key:
            if not key.strip().isprintable():
                raise Failure("the API key holds a line break or a control character")
            self._headers += f"Authorization: Bearer {key.strip()}\r\n"
        self.tls: Any = None
        if self.secure:
            import ssl

            self.tls = ssl.create_default_context()

    def request(self, path: str, body: bytes | None = None) -> bytes:
        line = f"{'GET' if body is None else 'POST'} {self._base + path or '/'} HTTP/1.1\r\n"
        about = "" if body is None else f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n"
        return f"{line}{self._headers}{about}\r\n".encode() + (body or b"")


class Reply:
    """Collects a body. A subclass reads it as it comes."""

    def __init__(self, timeout: float) -> None:
        self.timeout = timeout
        self.sent = time.perf_counter()
        self.status = 0
        self.is_stream = False
        self.body = bytearray()
        self.error: str | None = None
        self.timed_out = False

    @property
    def deadline(self) -> float:
        return self.sent + self.timeout

    def feed(self, data: bytes) -> None:
        self.body += data


class _Connection(asyncio.Protocol):
    def __init__(self) -> None:
        self.is_open = True
        self._reply: Reply | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def close(self) -> None:
        self.is_open = False
        self._transport.abort()

    async def exchange(self, request: bytes, reply: Reply) -> None:
        self._reply, self._buffer = reply, b""
        self._read: Callable[[Reply], None] = self._read_head
        self._done = asyncio.get_running_loop().create_future()
        self._transport.write(request)
        self._check_deadline(reply)
        try:
            await self._done
        finally:
            self._timer.cancel()

    def data_received(self, data: bytes) -> None:
        if self._reply:
            self._buffer += data
            try:
                self._read(self._reply)
            except ValueError as error:
                self._finish(error)

    def connection_lost(self, exc: Exception | None) -> None:
        self.is_open = False
        if self._reply:
            whole = self._read == self._read_until_closed
            self._finish(None if whole else ConnectionError("the connection closed before the reply ended"))

    def _check_deadline(self, reply: Reply) -> None:
        left = reply.deadline - time.perf_counter()
        self._timer = asyncio.get_running_loop().call_later(max(left, 0.01), self._check_deadline, reply)
        if left <= 0:
            self._finish(Overdue())

    def _finish(self, error: Exception | None = None) -> None:
        self._reply = None
        if error or not self._reusable:
            self.close()
        if not self._done.done():
            self._done.set_exception(error) if error else self._done.set_result(None)

    def _read_head(self, reply: Reply) -> None:
        head, found, rest = self._buffer.partition(b"\r\n\r\n")
        if not b"HTTP/1.".startswith(head[:7]) or len(head) > _LONGEST_HEAD:
            raise ValueError("the reply is not HTTP")
        if not found:
            return
        first, *lines = head.decode("latin-1").lower().split("\r\n")
        headers = {name: value.strip() for name, _, value in (line.partition(":") for line in lines)}
        reply.status, self._buffer = int(first[9:12]), rest
        reply.is_stream = reply.status == 200 and "event-stream" in headers.get("content-type", "")
        self._reusable = first.startswith("http/1.1") and headers.get("connection") != "close"
        if "chunked" in headers.get("transfer-encoding", ""):
            self._read = self._read_chunks
        elif "content-length" in headers or reply.status == 204:
            self._left, self._read = int(headers.get("content-length", 0)), self._read_counted
        else:
            self._read = self._read_until_closed
        self._read(reply)

    def _read_chunks(self, reply: Reply) -> None:
        buffer, at = self._buffer, 0
        while (line_end := buffer.find(b"\r\n", at)) >= 0:
            size = int(buffer[at:line_end].partition(b";")[0], 16)
            end = line_end + size + 2
            if size < 0:
                raise ValueError("the reply is not HTTP")
            if len(buffer) < end + 2:
                break
            if not size:
                self._finish()
                return
            reply.feed(buffer[line_end + 2 : end])
            at = end + 2
        self._buffer = buffer[at:]

    def _read_counted(self, reply: Reply) -> None:
        self._left -= len(self._buffer)
        self._read_until_closed(reply)
        if self._left <= 0:
            self._finish()

    def _read_until_closed(self, reply: Reply) -> None:
        data, self._buffer = self._buffer, b""
        reply.feed(data)


class Client:
    """One connection, kept between requests. A failure is written on the reply, not raised."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self._connection: _Connection | None = None

    async def connect(self, timeout: float) -> _Connection:
        if not (self._connection and self._connection.is_open):
            target, loop = self._target, asyncio.get_running_loop()
            dial = loop.create_connection(_Connection, target.host, target.port, ssl=target.tls)
            self._connection = (await asyncio.wait_for(dial, timeout))[1]
        return self._connection

    async def send(self, request: bytes, reply: Reply) -> None:
        kept = bool(self._connection and self._connection.is_open)
        reply.sent = time.perf_counter()
        try:
            await (await self.connect(reply.timeout)).exchange(request, reply)
        except (Overdue, asyncio.TimeoutError):
            reply.error, reply.timed_out = f"no answer in {reply.timeout:g} s", True
        except (OSError, ValueError) as error:
            if kept and not reply.status:
                # The server may close an idle connection just as a request leaves.
                await self.send(request, reply)
            else:
                refused = isinstance(error, ConnectionError) and error.errno
                reply.error = os.strerror(refused).lower() if refused else str(error)

    def close(self) -> None:
        if self._connection:
            self._connection.close()
