"""Whether nodes can open connections to each other. The listener accepts none and sends nothing."""

from __future__ import annotations

import socket
from concurrent.futures import ThreadPoolExecutor

from preheat.agent.calls import Call, operation

_listeners: dict[int, socket.socket] = {}


@operation
def listen(call: Call, address: str) -> int:
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    listener = socket.create_server((address, 0), family=family, backlog=1024)
    port = int(listener.getsockname()[1])
    _listeners[port] = listener
    return port


@operation
def close(call: Call, port: int) -> None:
    if port in _listeners:
        _listeners.pop(port).close()


@operation
def dial(call: Call, source: str, targets: list[tuple[str, int]], timeout: float) -> list[str | None]:
    """For each target, why it could not be reached."""

    def failure(target: tuple[str, int]) -> str | None:
        try:
            socket.create_connection((target[0], target[1]), timeout, (source, 0)).close()
        except OSError as error:
            return error.strerror or "no answer"
        return None

    with ThreadPoolExecutor(max(1, len(targets))) as pool:
        return list(pool.map(failure, targets))
