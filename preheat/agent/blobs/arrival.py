"""A blob on its way to this node: written in pieces, hashed in order, readable while it grows."""

from __future__ import annotations

import contextlib
import json
import os
import threading
from typing import BinaryIO

from preheat.agent.blobs.blob import Blob, read_json, release_pages
from preheat.agent.store.files import write_atomically

PIECE = 32 << 20

UNCHECKED, ABSENT, HELD, ABANDONED = "unchecked", "absent", "held", "abandoned"


class Arrival:
    def __init__(self, blob: Blob, distrust: bool = False) -> None:
        self.blob = blob
        self.pieces = max(1, -(-blob.size // PIECE))
        self.changed = threading.Condition()
        self.state = ABSENT
        if blob.is_present():
            self.state = HELD if not distrust and blob.is_verified() else UNCHECKED
        self.mismatches = 0
        self.unranged = threading.Lock()
        """Held by the one stream that takes the whole blob from a server without ranges."""
        self._hashing = threading.Lock()
        self._begin()

    @property
    def received(self) -> int:
        return self.blob.size if self.state == HELD else sum(self._filled)

    def become(self, state: str) -> None:
        with self.changed:
            self.state = state
            self.changed.notify_all()

    def resume(self) -> None:
        """Take up what an earlier run left. The hash will tell if its record was wrong."""
        filled = read_json(self._record).get("filled")
        if not isinstance(filled, list) or len(filled) != self.pieces:
            return
        with contextlib.suppress(OSError, TypeError), self.changed:
            size = min(os.path.getsize(self.blob.partial), self.blob.size)
            self._filled = [max(0, min(int(n), PIECE, size - i * PIECE)) for i, n in enumerate(filled)]
            self.changed.notify_all()

    def save(self) -> None:
        with self.changed, contextlib.suppress(OSError):
            if self.state != HELD and any(self._filled):
                write_atomically(self._record, json.dumps({"filled": self._filled}).encode(), durable=False)

    def gap(self, piece: int) -> tuple[int, int]:
        """The part of a piece that has not come yet."""
        return piece * PIECE + self._filled[piece], min((piece + 1) * PIECE, self.blob.size)

    def readable(self, offset: int) -> int:
        """How many bytes from here on can be read now."""
        if self.state == HELD or offset >= self.blob.size:
            return self.blob.size - offset
        return max(0, self.gap(offset // PIECE)[0] - offset)

    def open_to_read(self) -> BinaryIO:
        with self.changed:
            return open(self.blob.path if self.state == HELD else self.blob.partial, "rb", buffering=0)

    def open_to_write(self) -> int:
        return os.open(self.blob.partial, os.O_RDWR | os.O_CREAT, 0o644)

    def write(self, handle: int, offset: int, data: memoryview) -> None:
        """`data` lies inside one piece, and leaves no hole in it."""
        written = 0
        while written < len(data):
            written += os.pwrite(handle, data[written:], offset + written)
        piece, within = divmod(offset, PIECE)
        with self.changed:
            self._filled[piece] = max(self._filled[piece], within + written)
            self.changed.notify_all()
        if offset == self._hashed and self._hashing.acquire(blocking=False):
            if offset == self._hashed:
                self._hasher.update(data)
                self._hashed += written
            self._hashing.release()

    def finish_piece(self, handle: int, piece: int, buffer: memoryview) -> bool:
        """Whether it was the last one. Then the whole file has been hashed."""
        with self.changed:
            self._unfinished -= 1
            last = not self._unfinished
        # With the disk already at work, the fsync before publishing has little left to wait for.
        release_pages(handle, piece * PIECE, PIECE)
        if self._hashing.acquire(blocking=last):
            try:
                self._hash_what_came_early(handle, buffer)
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
        self._filled = [0] * self.pieces
        self._unfinished = self.pieces
        self._hasher = self.blob.hasher()
        self._hashed = 0

    def _hash_what_came_early(self, handle: int, buffer: memoryview) -> None:
        while count := os.preadv(handle, [buffer[: self.readable(self._hashed)]], self._hashed):
            self._hasher.update(buffer[:count])
            self._hashed += count
