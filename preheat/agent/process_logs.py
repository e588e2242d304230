"""A process's log, which is kept to a bounded size as Docker keeps a container's.

The process appends to `log`. When that is too large it is copied to `log.1` and emptied, and `log.offset`
counts the bytes that came before it. A pipe would lose no line, but an engine would die with its reader.
"""

from __future__ import annotations

import contextlib
import fcntl
import os
import subprocess
import sys
import threading

LARGEST_BYTES = 50_000_000

# It outlives the agent, whose code is only in memory, so it is a program of its own.
_ROTATOR = """
import contextlib, fcntl, os, sys, threading
folder, largest = sys.argv[1], int(sys.argv[2])
lock, log = open(folder + "/lock"), open(folder + "/log", "r+b", buffering=0)
ended = threading.Thread(target=fcntl.flock, args=(lock, fcntl.LOCK_SH), daemon=True)
ended.start()
offset = 0
while ended.is_alive():
    size = os.fstat(log.fileno()).st_size
    if size > largest:
        fcntl.flock(log, fcntl.LOCK_EX)
        log.seek(size - largest)
        try:
            with open(folder + "/log.1", "wb", buffering=0) as older:
                while log.tell() < size + largest and older.write(log.read(1 << 20)):
                    pass
                size = log.tell()
                log.truncate(0)
        except OSError:
            # On a full disk, the room matters more than the lines.
            log.truncate(0)
            with contextlib.suppress(OSError):
                os.unlink(folder + "/log.1")
        offset += size
        with contextlib.suppress(OSError), open(folder + "/log.offset", "w") as note:
            note.write(str(offset))
        fcntl.flock(log, fcntl.LOCK_UN)
    ended.join(1)
"""


def keep_bounded(folder: str) -> None:
    """Until the process gives up its lock. It runs on if this cannot be started."""
    with contextlib.suppress(OSError):
        rotator = subprocess.Popen(
            [sys.executable, "-I", "-S", "-c", _ROTATOR, folder, str(LARGEST_BYTES)],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd="/",
            start_new_session=True,
        )
        threading.Thread(target=rotator.wait, daemon=True).start()


def read_from(folder: str, after: int, most: int) -> tuple[int, bytes]:
    """Where they start, and up to `most` of the last bytes. Positions count from the first ever written."""
    with open(os.path.join(folder, "log"), "rb") as log:
        fcntl.flock(log, fcntl.LOCK_SH)
        offset = _offset(folder)
        start = max(after, offset + os.fstat(log.fileno()).st_size - most)
        older = _end_of(os.path.join(folder, "log.1"), offset - start) if start < offset else b""
        position = log.seek(max(start - offset, 0))
        return offset + position - len(older), older + log.read(most - len(older))


def _offset(folder: str) -> int:
    with contextlib.suppress(OSError, ValueError), open(os.path.join(folder, "log.offset")) as file:
        return int(file.read())
    return 0


def _end_of(path: str, size: int) -> bytes:
    with contextlib.suppress(FileNotFoundError), open(path, "rb") as file:
        file.seek(max(os.fstat(file.fileno()).st_size - size, 0))
        return file.read(size)
    return b""
