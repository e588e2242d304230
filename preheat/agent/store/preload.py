"""Reading files into the page cache, and how much room the node has for them."""

from __future__ import annotations

import contextlib
import io
import os
import re
import sys
import threading
from concurrent.futures import ThreadPoolExecutor, wait
from typing import TypedDict

from preheat.agent.calls import Call, operation
from preheat.agent.facts.network import text_of

_STREAMS = 8
# A model may be one file, so the streams share out ranges and not files.
_RANGE = 256 << 20
_STEP = 1 << 20
_TELL_EVERY_S = 0.5


class Room(TypedDict):
    architecture: str
    total_bytes: int
    spare_bytes: int | None


@operation
def room(call: Call, root: str = "/") -> Room:
    """`spare_bytes` can be cached at no cost to any process. None where the system does not say."""
    found = re.findall(r"(\w+):\s+(\d+) kB", text_of(root, "proc/meminfo"))
    sizes = {name: int(size) << 10 for name, size in found}
    spare = None
    if "MemAvailable" in sizes:
        # Linux counts mapped files as available, though an engine may be serving from them.
        spare = max(0, min([sizes["MemAvailable"] - sizes.get("Mapped", 0), *_left_by_cgroups(root)]))
    return {"architecture": os.uname().machine, "total_bytes": sizes.get("MemTotal", 0), "spare_bytes": spare}


def _left_by_cgroups(root: str) -> list[int]:
    """Pages count against the cgroup that reads them, which past its limit evicts its own."""
    own = re.search(r"^0::(.*)", text_of(root, "proc/self/cgroup"), re.MULTILINE)
    names, left = own[1].split("/") if own else [], []
    for depth in range(len(names)):
        folder = os.path.join(root, "sys/fs/cgroup", *names[: depth + 1])
        anon = re.search(r"^anon (\d+)", text_of(folder, "memory.stat"), re.MULTILINE)
        limits = (text_of(folder, name) for name in ("memory.max", "memory.high"))
        left += [int(limit) - (int(anon[1]) if anon else 0) for limit in limits if limit.isdecimal()]
    return left


@operation
def read(call: Call, files: dict[str, int]) -> list[str]:
    """`files` gives each path's size. Returns why not, for each file that could not be read.

    Each event is the count of bytes so far. None is sent while it stands still, so a hung disk times out.
    """
    reading, told = _Reading(call.cancelled), 0
    with ThreadPoolExecutor(_STREAMS) as pool:
        ranges = [
            pool.submit(reading.take, path, start, min(start + _RANGE, size))
            for path, size in files.items()
            for start in range(0, size, _RANGE)
        ]
        while wait(ranges, _TELL_EVERY_S).not_done:
            if reading.done > told and not call.cancelled.is_set():
                told = reading.done
                call.emit(told)
    for each in ranges:
        each.result()
    return [f"{path}: {reason}" for path, reason in sorted(reading.failures.items())]


class _Reading:
    def __init__(self, cancelled: threading.Event) -> None:
        self._cancelled = cancelled
        self._counting = threading.Lock()
        self.done = 0
        self.failures: dict[str, str] = {}

    def take(self, path: str, start: int, end: int) -> None:
        """The kernel copies into a scratch buffer that nothing looks at, without the interpreter's lock.

        WILLNEED would stop at the readahead window. sendfile to /dev/null would leave the pages untouched,
        and on a virtual machine the engine's first touch of each can cost more than the disk does.
        """
        if self._cancelled.is_set() or path in self.failures:
            return
        try:
            with io.FileIO(path) as file:
                _advise_sequential(file)
                file.seek(start)
                scratch = memoryview(bytearray(_STEP))
                while start < end and not self._cancelled.is_set():
                    count = file.readinto(scratch[: end - start])
                    if not count:
                        return
                    start += count
                    with self._counting:
                        self.done += count
        except OSError as error:
            self.failures[path] = error.strerror or str(error)


def _advise_sequential(file: io.FileIO) -> None:
    """It doubles the readahead."""
    if sys.platform == "linux":
        with contextlib.suppress(OSError):
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_SEQUENTIAL)
