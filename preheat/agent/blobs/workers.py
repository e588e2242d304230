"""What the threads that move and hash blobs share: their number, their buffers and their priority."""

from __future__ import annotations

import contextlib
import mmap
import os

MOST_STREAMS = 64
_BUFFER = 8 << 20


def one_for_each_core(least: int) -> int:
    """Each hashes a file of its own, as one file's hash cannot use two cores."""
    return min(max(os.cpu_count() or 1, least), MOST_STREAMS)


def new_buffer() -> memoryview:
    """Large, so that Python runs seldom. Only the pages that a stream fills take memory."""
    return memoryview(mmap.mmap(-1, _BUFFER, flags=mmap.MAP_PRIVATE))


def run_as_batch() -> None:
    """On waking, this thread then interrupts neither an engine nor a thread that holds Python's lock."""
    if hasattr(os, "SCHED_BATCH"):
        with contextlib.suppress(OSError):
            if os.sched_getscheduler(0) == os.SCHED_OTHER:
                os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
