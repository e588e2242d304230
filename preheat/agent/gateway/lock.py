"""The lock on starting and stopping a gateway. It ends with the agent, so a killed run leaves none."""

from __future__ import annotations

import fcntl
import os
from typing import IO

from preheat.agent.calls import Call, operation

_held: dict[str, IO[str]] = {}


@operation
def take(call: Call, folder: str, token: str) -> bool:
    os.makedirs(folder, mode=0o700, exist_ok=True)
    lock = open(os.path.join(folder, "launch.lock"), "w")  # noqa: SIM115
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        lock.close()
        return False
    _held[token] = lock
    return True


@operation
def release(call: Call, token: str) -> None:
    if lock := _held.pop(token, None):
        lock.close()
