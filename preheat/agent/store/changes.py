"""Waiting for a node's records, leases or ranks to change, so that the controller need not poll."""

from __future__ import annotations

import contextlib
import glob
import hashlib
import os
import time

from preheat.agent.calls import Call, operation
from preheat.agent.store import records, shared_leases

_LOOK_EVERY_S = 1.0
_RECORDS = ("services/*/state.json", "services/*/copies/*.json", f"{records.DRAINS}/*/*.json")


@operation
def stamp(call: Call, data_dir: str, lease: str) -> str:
    """It differs once a record has been written, or a lease taken or lost. A renewal leaves it as it is."""
    paths = (path for each in _RECORDS for path in glob.glob(os.path.join(glob.escape(data_dir), each)))
    leases = shared_leases.peek(call, lease)
    holdings = [leases["whole"], *(entry["holding"] for _, entry in sorted(leases["services"].items()))]
    held = [each and (each["holder"], each["generation"], each["connected"]) for each in holdings]
    return hashlib.sha256(repr(([_version(path) for path in sorted(paths)], held)).encode()).hexdigest()


@operation
def wait(call: Call, data_dir: str, lease: str, known: str, pids: list[int], seconds: float) -> None:
    """Until the stamp is no longer the `known` one, a process has ended, or the time is up."""
    deadline = time.monotonic() + seconds
    while not call.cancelled.wait(_LOOK_EVERY_S) and time.monotonic() < deadline:
        if not all(map(_runs, pids)) or stamp(call, data_dir, lease) != known:
            return


def _version(path: str) -> tuple[str, int, int, int] | None:
    with contextlib.suppress(OSError):
        found = os.stat(path)
        return path, found.st_ino, found.st_size, found.st_mtime_ns
    return None


def _runs(pid: int) -> bool:
    """Another user's process may be hidden from /proc, and a zombie still takes a signal."""
    with contextlib.suppress(OSError), open(f"/proc/{pid}/stat", "rb") as file:
        return not file.read().rpartition(b") ")[2].startswith((b"Z", b"X"))
    try:
        os.kill(pid, 0)
    except OSError as error:
        return isinstance(error, PermissionError)
    return True
