"""Serving blobs to peers, also while they are still arriving."""

from __future__ import annotations

import contextlib
import functools
import hmac
import re
import socket
import socketserver
import threading
from collections.abc import Callable, Mapping
from http.server import BaseHTTPRequestHandler
from typing import Any

from preheat.agent.blobs.arrival import ABANDONED, ABSENT, HELD, Arrival
from preheat.agent.blobs.sources import PEER_WAIT
from preheat.agent.blobs.workers import run_as_batch

_TLS_HANDSHAKE = b"\x16"


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    timeout = 300

    def log_message(self, *_: Any) -> None:
        pass

    def handle(self) -> None:
        run_as_batch()
        with contextlib.suppress(OSError):
            if self.connection.recv(1, socket.MSG_PEEK) != _TLS_HANDSHAKE:
                super().handle()
                return
            # containerd tries TLS first, and falls back only if the answer begins as HTTP does.
            self.connection.recv(1 << 16)
            self.connection.sendall(b"HTTP/1.1 400 Bad Request\r\nConnection: close\r\n\r\n")

    def begin(self, status: int, length: int = 0, headers: Mapping[str, str] | None = None) -> None:
        self.send_response_only(status)
        for name, value in {"Content-Length": str(length), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()

    def send_range(self, arrival: Arrival, start: int, end: int) -> None:
        """Ends early when the bytes stop coming. The reader asks again, and learns that this node lives."""
        mismatches = arrival.mismatches
        # With a timeout, Python would run each time that the socket's buffer has room.
        self.connection.settimeout(None)
        with arrival.open_to_read() as file:
            while start < end:
                with arrival.changed:
                    arrival.changed.wait_for(functools.partial(arrival.readable, start), PEER_WAIT)
                    count = min(arrival.readable(start), end - start)
                if not count or arrival.mismatches != mismatches:
                    break
                if self.connection.sendfile(file, start, count) < count:
                    break
                start += count
        self.connection.settimeout(self.timeout)
        self.close_connection = start < end


class Listener(socketserver.ThreadingTCPServer):
    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = 128

    def __init__(self, address: str, port: int, handler: type[Handler]) -> None:
        self.address_family = socket.AF_INET6 if ":" in address else socket.AF_INET
        super().__init__((address, port), handler)
        self.port = int(self.server_address[1])
        self._closed = False
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self) -> None:
        self._closed = True
        with contextlib.suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)
        self.socket.close()

    def _accept(self) -> None:
        while not self._closed:
            with contextlib.suppress(OSError):
                self.process_request(*self.get_request())


def peer_handler(token: str, find: Callable[[str, bool], Arrival | None]) -> type[Handler]:
    """`find(digest, fetch)` gives one of the run's blobs, and with `fetch` sees that it is on its way."""

    class PeerHandler(Handler):
        def do_GET(self) -> None:
            given = self.headers.get("Authorization", "").encode("utf-8", "replace")
            if not hmac.compare_digest(given, f"Bearer {token}".encode()):
                self.close_connection = True
                return self.begin(403)
            accept = self.headers.get("X-Accept", "held")
            arrival = find(self.path[1:], accept != "held")
            if arrival is None:
                return self.begin(404)
            wanted = re.fullmatch(r"bytes=(\d{1,18})-(\d{1,18})", self.headers.get("Range", ""))
            if not wanted or not int(wanted[1]) <= int(wanted[2]) < arrival.blob.size:
                return self.begin(416)
            start, end = int(wanted[1]), int(wanted[2]) + 1
            with arrival.changed:
                status = arrival.changed.wait_for(lambda: _status(arrival, start, accept), PEER_WAIT) or 503
            if status != 206:
                return self.begin(status)
            self.begin(206, end - start, {"Content-Range": f"bytes {start}-{end - 1}/{arrival.blob.size}"})
            return self.send_range(arrival, start, end)

    return PeerHandler


def _status(arrival: Arrival, start: int, accept: str) -> int | None:
    if arrival.state == ABANDONED or (arrival.state == ABSENT and accept == "held"):
        return 404
    return 206 if arrival.state == HELD or (accept == "arriving" and arrival.readable(start)) else None
