"""A file named by its hash, and the note that spares reading it a second time."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypedDict, cast

from preheat.agent.store.files import write_atomically

CHUNK = 1 << 20
_GIT_ID_LENGTH = 40


class BlobFields(TypedDict):
    """A Blob, as it travels."""

    digest: str
    size: int
    name: str
    path: str
    notes: str
    url: str
    copies: Sequence[str]


class Blob(NamedTuple):
    digest: str
    """A SHA-256, or a git blob id, in hex."""
    size: int
    name: str
    """What messages call it."""
    path: str
    notes: str
    """The folder of its note and its partial file."""
    url: str = ""
    """Its path at the origin."""
    copies: Sequence[str] = ()
    """Where a NAS may have it."""

    @property
    def fields(self) -> BlobFields:
        return cast("BlobFields", self._asdict())

    @property
    def partial(self) -> str:
        return os.path.join(self.notes, self.digest + ".partial")

    @property
    def note(self) -> str:
        return os.path.join(self.notes, self.digest + ".note")

    @property
    def is_in_git(self) -> bool:
        """The Hub gives no link to such a file, so each request for it counts against the quota."""
        return len(self.digest) == _GIT_ID_LENGTH

    def hasher(self) -> hashlib._Hash:
        if self.is_in_git:
            return hashlib.sha1(b"blob %d\0" % self.size, usedforsecurity=False)
        return hashlib.sha256()

    def is_present(self) -> bool:
        return self._stamp()[:1] == [self.size]

    def is_verified(self) -> bool:
        stamp = self._stamp()
        return stamp[:1] == [self.size] and read_json(self.note).get("stamp") == stamp

    def verify(self, advance: Callable[[int], None]) -> bool:
        """Hash the file where it lies, and remember the verdict."""
        before, hasher, buffer = self._stamp(), self.hasher(), memoryview(bytearray(CHUNK))
        with open(self.path, "rb", buffering=0) as file:
            while count := file.readinto(buffer):
                hasher.update(buffer[:count])
                advance(count)
        sound = hasher.hexdigest() == self.digest
        self._write_note(before if sound else [], False)
        return sound

    def remember(self, downloaded: bool = False) -> None:
        self._write_note(self._stamp(), downloaded)

    def _write_note(self, stamp: list[int], downloaded: bool) -> None:
        note = {"stamp": stamp, "downloaded": downloaded or read_json(self.note).get("downloaded", False)}
        write_atomically(self.note, json.dumps(note).encode(), durable=False)

    def _stamp(self) -> list[int]:
        """A tool that restores the modification time cannot restore the change time."""
        try:
            status = os.stat(self.path)
        except OSError:
            return []
        return [status.st_size, status.st_mtime_ns, status.st_ctime_ns]


def read_json(path: str) -> dict[str, Any]:
    """Empty for a file that is missing or torn."""
    with contextlib.suppress(OSError, ValueError), open(path, "rb") as file:
        content = json.load(file)
        if isinstance(content, dict):
            return content
    return {}


def release_pages(handle: int, start: int = 0, length: int = 0) -> None:
    """Drop clean pages from the page cache, and start writing out the dirty ones."""
    if hasattr(os, "posix_fadvise"):
        with contextlib.suppress(OSError):
            os.posix_fadvise(handle, start, length, os.POSIX_FADV_DONTNEED)


def uncache(path: str) -> None:
    with contextlib.suppress(OSError), open(path, "rb") as file:
        release_pages(file.fileno())
