"""Enough HTTP/1.1 for keep-alive, JSON and chunked event streams."""

import asyncio
import contextlib
import json
from http import HTTPStatus

_listeners, _connections = [], set()


class Rejected(Exception):
    def __init__(self, status, message):
        super().__init__(message)
        self.status = status


class Exchange:
    def __init__(self, path, headers, body, writer):
        self.path, self.headers, self._body, self._writer = path, headers, body, writer
        self.arrived = asyncio.get_running_loop().time()

    def json(self):
        try:
            return json.loads(self._body)
        except ValueError as error:
            raise Rejected(400, f"JSON decode error: {error}") from error

    def reply(self, content, status=200):
        text = isinstance(content, str)
        body = (content if text else json.dumps(content)).encode()
        kind = "text/plain" if text else "application/json"
        self._writer.write(_head(status, kind, f"Content-Length: {len(body)}") + body)

    def open_stream(self):
        self._writer.write(_head(200, "text/event-stream; charset=utf-8", "Transfer-Encoding: chunked"))

    def send(self, text):
        """An empty text ends the stream."""
        if self._writer.is_closing():
            raise ConnectionResetError
        data = text.encode()
        self._writer.write(b"%x\r\n%b\r\n" % (len(data), data))


def _head(status, kind, framing):
    return (
        f"HTTP/1.1 {status} {HTTPStatus(status).phrase}\r\nContent-Type: {kind}\r\n{framing}\r\n\r\n".encode()
    )


async def listen(host, port, handle):
    async def converse(reader, writer):
        _connections.add(writer)
        with contextlib.closing(writer), contextlib.suppress(OSError, asyncio.IncompleteReadError):
            while await _serve_one(reader, writer, handle):
                await writer.drain()
        _connections.discard(writer)

    _listeners.append(await asyncio.start_server(converse, host, port, backlog=8192))


def hang_up():
    """Stop listening, and cut every request."""
    for each in (*_listeners, *_connections):
        each.close()


async def _serve_one(reader, writer, handle):
    first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode("latin-1").strip().split("\r\n")
    headers = {name.lower(): value.strip() for name, _, value in (line.partition(":") for line in lines)}
    body = await reader.readexactly(int(headers.get("content-length", 0)))
    exchange = Exchange(first.split()[1].partition("?")[0], headers, body, writer)
    try:
        await handle(exchange)
    except Rejected as error:
        kind = HTTPStatus(error.status).phrase.replace(" ", "") + "Error"
        exchange.reply({"error": {"message": str(error), "type": kind, "code": error.status}}, error.status)
    return headers.get("connection", "").lower() != "close" and not first.endswith("1.0")
