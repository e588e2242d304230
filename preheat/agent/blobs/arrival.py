"""A blob on its way to this node: written in any order, hashed in order, readable while it grows."""

from __future__ import annotations

import contextlib
import json
import os
import threading
from typing import BinaryIO

from preheat.agent.blobs.blob import Blob, read_json, release_pages
from preheat.agent.blobs.extents import Extents
from preheat.agent.store.files import write_atomically

PIECE = 32 << 20
"""The most that a request over the uplink asks for, and how much is written out to the disk at a time."""
TURN = 4 * PIECE
"""How much of one blob is taken before the next has its turn. A peer sends that in one answer."""

UNCHECKED, ABSENT, HELD, ABANDONED = "unchecked", "absent", "held", "abandoned"


class Arrival:
    def __init__(self, blob: Blob, distrust: bool = False) -> None:
        self.blob = blob
        self.changed = threading.Condition()
        self.state = ABSENT
        if blob.is_present():
            self.state = HELD if not distrust and blob.is_verified() else UNCHECKED
        self.mismatches = 0
        self.unranged = threading.Lock()
        """Held by the one stream that takes the whole blob from a server without ranges."""
        self._hashing = threading.Lock()
        self._saved: list[tuple[int, int]]
        self._begin()

    @property
    def received(self) -> int:
        return self.blob.size if self.state == HELD else self._extents.size

    def become(self, state: str) -> None:
        with self.changed:
            self.state = state
            self.changed.notify_all()

    def resume(self) -> None:
        """Take up what an earlier run left. The hash will tell if its record was wrong."""
        record = read_json(self._record)
        with contextlib.suppress(OSError, TypeError, ValueError), self.changed:
            size = min(os.path.getsize(self.blob.partial), self.blob.size)
            # A record may instead say how much of each piece is filled.
            filled = [(i * PIECE, i * PIECE + n) for i, n in enumerate(record.get("filled", ()))]
            for start, end in record.get("extents", filled):
                self._extents.add(max(int(start), 0), min(int(end), size))
            self.changed.notify_all()

    def save(self) -> None:
        with self.changed, contextlib.suppress(OSError):
            pairs = self._extents.pairs
            if self.state != HELD and pairs != self._saved:
                write_atomically(self._record, json.dumps({"extents": pairs}).encode(), durable=False)
                self._saved = pairs

    def gap(self, start: int, end: int) -> tuple[int, int]:
        """The first part of this range that has not come yet."""
        return self._extents.gap(start, end)

    def readable(self, offset: int) -> int:
        """How many bytes from here on can be read now."""
        return (self.blob.size if self.state == HELD else self.gap(offset, self.blob.size)[0]) - offset

    def open_to_read(self) -> BinaryIO:
        with self.changed:
            return open(self.blob.path if self.state == HELD else self.blob.partial, "rb", buffering=0)

    def open_to_write(self) -> int:
        return os.open(self.blob.partial, os.O_RDWR | os.O_CREAT, 0o644)

    def write(self, handle: int, offset: int, data: memoryview) -> None:
        written = 0
        while written < len(data):
            written += os.pwrite(handle, data[written:], offset + written)
        with self.changed:
            self._extents.add(offset, offset + written)
            self.changed.notify_all()
        if offset == self._hashed and self._hashing.acquire(blocking=False):
            if offset == self._hashed:
                self._hasher.update(data)
                self._hashed += written
            self._hashing.release()

    def finish(self, handle: int, length: int, buffer: memoryview) -> bool:
        """A stream has filled a span of this length. If it was the last, the whole file has been hashed."""
        with self.changed:
            self._unfinished -= length
            last = not self._unfinished
        if self._hashing.acquire(blocking=last):
            try:
                self._hash_what_came_early(handle, buffer)
                self._write_out(handle)
            finally:
                self._hashing.release()
        return last

    def publish(self, handle: int) -> bool:
        """Give the file its name if its hash is right. Otherwise start it again."""
        with contextlib.suppress(FileNotFoundError):
            os.unlink(self._record)
        if self._hasher.hexdigest() != self.blob.digest:
            with self.changed:
                self.mismatches += 1
                self._begin()
                self.changed.notify_all()
            return False
        os.ftruncate(handle, self.blob.size)
        os.fsync(handle)
        os.makedirs(os.path.dirname(self.blob.path), exist_ok=True)
        new = not os.path.lexists(self.blob.path)
        with self.changed:
            os.replace(self.blob.partial, self.blob.path)
            self.become(HELD)
        self.blob.remember(downloaded=new)
        with contextlib.suppress(FileNotFoundError):
            os.unlink(self._record)
        return True

    @property
    def _record(self) -> str:
        return self.blob.partial + ".json"

    def _begin(self) -> None:
        self._extents = Extents()
        self._saved = []
        self._unfinished = self.blob.size
        self._hasher = self.blob.hasher()
        self._hashed = self._written_out = 0

    def _hash_what_came_early(self, handle: int, buffer: memoryview) -> None:
        while count := os.preadv(handle, [buffer[: self.readable(self._hashed)]], self._hashed):
            self._hasher.update(buffer[:count])
            self._hashed += count
            self._write_out(handle)

    def _write_out(self, handle: int) -> None:
        """With the disk already at work, the fsync before publishing has little left to wait for."""
        if (length := self._hashed - self._written_out) >= PIECE:
            release_pages(handle, self._written_out, length)
            self._written_out += length
