"""The node's side of the lease. Its times are the node's own, so clocks need not agree."""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
import time
from collections.abc import Iterator
from typing import Any, TypedDict

from preheat.agent import calls
from preheat.agent.calls import Call, Failure, operation
from preheat.agent.serve import SILENCE_LIMIT

# A holder whose connection was closed knows it at once, so it needs little time to come back.
GRACE = 10.0
# Rewritten in place at one size, so that a node with a full disk can still be locked, stopped and pruned.
_SIZE = 2048

_mine: set[str] = set()


class Holding(TypedDict):
    """A lease that has not run out."""

    holder: dict[str, Any]
    generation: int
    connected: bool
    seconds_left: float


class Claimed(TypedDict):
    generation: int
    held_by: Holding | None


@contextlib.contextmanager
def locked(path: str) -> Iterator[dict[str, Any]]:
    os.makedirs(os.path.dirname(path), exist_ok=True)
    handle = os.open(path, os.O_RDWR | os.O_CREAT, 0o644)
    try:
        fcntl.flock(handle, fcntl.LOCK_EX)
        before = decode(os.pread(handle, _SIZE, 0))
        lease = dict(before)
        yield lease
        if lease != before:
            os.pwrite(handle, json.dumps(lease).encode().ljust(_SIZE), 0)
    except OSError as error:
        error.filename = path
        raise
    finally:
        os.close(handle)


def decode(data: bytes) -> dict[str, Any]:
    try:
        return dict(json.loads(data))
    except (ValueError, TypeError):
        return {"format": 1, "generation": 0, "token": None}


def _connected(lease: dict[str, Any]) -> bool:
    if not lease["agent"]:
        return False
    try:
        os.kill(lease["agent"], 0)
    except OSError as error:
        return isinstance(error, PermissionError)
    return True


def holding_of(lease: dict[str, Any]) -> Holding | None:
    if not lease["token"]:
        return None
    connected = _connected(lease)
    left = (SILENCE_LIMIT if connected else GRACE) - abs(time.time() - lease["renewed_at"])
    if left <= 0:
        return None
    return {
        "holder": lease["holder"],
        "generation": lease["generation"],
        "connected": connected,
        "seconds_left": left,
    }


@operation
def peek(call: Call, path: str) -> Holding | None:
    try:
        with open(path, "rb") as file:
            return holding_of(decode(file.read()))
    except FileNotFoundError:
        return None


@operation
def claim(call: Call, path: str, token: str, holder: dict[str, Any], over: int | None) -> Claimed:
    """Take a free lease, or the generation `over`, whose holder is known to be dead."""
    with locked(path) as lease:
        if lease["token"] != token:
            other = holding_of(lease)
            if other and (other["connected"] or lease["generation"] != over):
                return {"generation": lease["generation"], "held_by": other}
            lease.update(token=token, holder=holder, generation=lease["generation"] + 1)
        _keep(path, lease)
        return {"generation": lease["generation"], "held_by": None}


@operation
def check(call: Call, path: str, token: str, generation: int) -> None:
    """Fail unless nobody else has held the node since. A new agent takes over the renewals here."""
    with locked(path) as lease:
        if (lease["token"], lease["generation"]) != (token, generation):
            raise Failure(lease.get("holder", {}).get("who", "another controller"), kind="lease_lost")
        _keep(path, lease)


@operation
def release(call: Call, path: str, token: str) -> None:
    with locked(path) as lease:
        if lease["token"] == token:
            lease.update(token=None, agent=None)
    _mine.discard(path)


def _keep(path: str, lease: dict[str, Any]) -> None:
    lease.update(agent=os.getpid(), renewed_at=time.time())
    _mine.add(path)


def _renew(agent: int | None) -> None:
    for path in list(_mine):
        with locked(path) as lease:
            if lease.get("agent") == os.getpid():
                lease.update(agent=agent, renewed_at=time.time())


calls.on_heartbeat.append(lambda: _renew(os.getpid()))
calls.on_disconnect.append(lambda goodbye: _renew(None))
