"""Reading an HTTP body in large steps, so that the kernel and OpenSSL move the bytes, and not Python."""

from __future__ import annotations

import http.client
import socket
import ssl
import struct
import time

STEP_S = 0.05
"""A read returns what it has after this time. That is how far each node of a chain lags behind the last."""
_FAST = 2 << 20
"""A link that gives this much in a step fills the buffer soon enough."""

_BUFFERED = 1 << 18


class BodyReader:
    def __init__(self, response: http.client.HTTPResponse, connection: socket.socket) -> None:
        self._response, self._socket = response, connection
        self._stall = connection.gettimeout() or 0.0
        # Whatever came with the headers. `read1` empties the response's buffer, and never fills it.
        self._early = memoryview(response.read1(_BUFFERED) if response.length else b"")

    def readinto(self, buffer: memoryview) -> int:
        if self._early:
            count = min(len(buffer), len(self._early))
            buffer[:count], self._early = self._early[:count], self._early[count:]
            return count
        if not (left := self._response.length):
            return self._response.readinto1(buffer)
        read = self._decrypt if isinstance(self._socket, ssl.SSLSocket) else self._receive
        count = read(buffer[:left])
        self._response.length = left - count
        return count

    def _receive(self, buffer: memoryview) -> int:
        """Only a blocking socket lets one system call fill the buffer."""
        connection, deadline = self._socket, time.monotonic() + self._stall
        if connection.gettimeout() is not None:
            connection.settimeout(None)
            connection.setsockopt(
                socket.SOL_SOCKET, socket.SO_RCVTIMEO, struct.pack("ll", 0, int(STEP_S * 1e6))
            )
        filled = 0
        while time.monotonic() < deadline:
            try:
                count = connection.recv_into(buffer[filled:], 0, socket.MSG_WAITALL)
            except BlockingIOError:
                if filled:
                    return filled
                continue
            filled += count
            if count < _FAST or filled == len(buffer):
                return filled
        raise TimeoutError("timed out")

    def _decrypt(self, buffer: memoryview) -> int:
        """TLS gives at most 16 kB a call."""
        read, size, clock = self._socket.recv_into, len(buffer), time.monotonic
        filled = count = read(buffer)
        until = clock() + STEP_S
        while count and filled < size and clock() < until:
            count = read(buffer[filled:])
            filled += count
        return filled
