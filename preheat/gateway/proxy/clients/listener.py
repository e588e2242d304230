"""The clients' port, which two instances share while one replaces the other.

It accepts for itself: uvloop takes one connection for each turn of a busy loop, and drops those that are
queued when it closes."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import socket
import ssl

from .. import sockets
from ..gateway import Gateway
from .connections import Connections

BACKLOG = 65_535
A_TURN = 128
"""A burst of connections is taken in parts, so that the streams go on between them."""
HANDSHAKE_SECONDS = 10.0
HANDOVER_SECONDS = 0.5
"""For the TCP handshakes that were begun before the successor got all new ones."""

log = logging.getLogger(__name__)


class Listener:
    def __init__(self, gateway: Gateway, tls: ssl.SSLContext | None) -> None:
        self._gateway, self.tls = gateway, tls
        self._loop = asyncio.get_running_loop()
        self._greeting: set[asyncio.Task[None]] = set()
        self.connections = Connections(gateway)
        host, port = gateway.settings.host, gateway.settings.port
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        self._socket = socket.create_server(
            address, family=family, backlog=BACKLOG, reuse_port=True, dualstack_ipv6=host == "::"
        )
        self._socket.setblocking(False)
        self.port: int = self._socket.getsockname()[1]
        self._listen()

    @property
    def finished(self) -> bool:
        return self._socket.fileno() < 0 and not self._greeting and not self.connections.connections

    async def stop(self) -> None:
        sockets.prefer_successor(self._socket)
        await asyncio.sleep(HANDOVER_SECONDS)
        self._accept(BACKLOG)
        self._loop.remove_reader(self._socket.fileno())
        self._socket.close()

    def _listen(self) -> None:
        if self._socket.fileno() >= 0:
            self._loop.add_reader(self._socket.fileno(), self._accept)

    def _accept(self, most: int = A_TURN) -> None:
        for _ in range(most):
            try:
                client, _ = self._socket.accept()
            except BlockingIOError:
                return
            except ConnectionAbortedError:
                continue
            except OSError as error:
                self._back_off(error)
                return
            task = self._loop.create_task(self._greet(client))
            self._greeting.add(task)
            task.add_done_callback(self._greeting.discard)

    def _back_off(self, error: OSError) -> None:
        log.warning("cannot accept a connection: %s", error)
        self.connections.close_longest_idle()
        self._loop.remove_reader(self._socket.fileno())
        self._loop.call_later(0.1, self._listen)

    async def _greet(self, client: socket.socket) -> None:
        stall = self._gateway.settings.limits.stall_seconds
        with contextlib.suppress(OSError):
            sockets.keep_alive(client, stall)
            sockets.limit_delivery(client, stall)
            await self._loop.connect_accepted_socket(
                self.connections,
                client,
                ssl=self.tls,
                ssl_handshake_timeout=HANDSHAKE_SECONDS if self.tls else None,
                ssl_shutdown_timeout=stall if self.tls else None,
            )
