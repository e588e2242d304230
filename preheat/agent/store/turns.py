"""Locks that runs queue for. Each ends with its agent, so a run that is killed leaves none."""

from __future__ import annotations

import contextlib
import errno
import fcntl
import os

from preheat.agent.calls import Call, Failure, operation

_RETRY_S = 0.5
_held: dict[str, dict[str, int]] = {}


def try_lock(handle: int) -> bool:
    """True also on a filesystem that has no locks."""
    try:
        fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return error.errno not in (errno.EAGAIN, errno.EACCES)
    return True


@operation
def take(call: Call, token: str, paths: list[str], folder_mode: int = 0o777) -> None:
    """In the order given. Each event says that it is still waiting."""
    held = _held.setdefault(token, {})
    for path in (path for path in paths if path not in held):
        os.makedirs(os.path.dirname(path), folder_mode, exist_ok=True)
        handle = os.open(path, os.O_RDWR | os.O_CREAT, 0o644)
        while not try_lock(handle):
            call.emit(None)
            if call.cancelled.wait(_RETRY_S) or token not in _held:
                os.close(handle)
                raise Failure("the wait was stopped", kind="stopped")
        held[path] = handle


@operation
def give_up(call: Call, token: str) -> None:
    for handle in _held.pop(token, {}).values():
        with contextlib.suppress(OSError):
            os.close(handle)
