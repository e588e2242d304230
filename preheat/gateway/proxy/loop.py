"""The event loop."""

from __future__ import annotations

import socket
from typing import Any

import uvloop


class Loop(uvloop.Loop):
    async def getaddrinfo(self, host: Any, port: Any, **hints: Any) -> Any:
        """uvloop's sock_connect names no type, and then even a numeric address queues for a resolver thread.

        With one, a socket begins to connect as soon as it is made, which `end_if_connecting` relies on."""
        return await super().getaddrinfo(host, port, **{"type": socket.SOCK_STREAM, **hints})
