"""Where a blob's bytes can be read: a peer, a NAS, or an origin on the web."""

from __future__ import annotations

import contextlib
import math
import os
import re
import time
from collections.abc import Callable, Iterator
from typing import ContextManager, NamedTuple  # noqa: UP035

from preheat.agent.blobs.blob import Blob, release_pages
from preheat.agent.blobs.trouble import Lacking, NotYet, Trouble, Unreachable
from preheat.agent.blobs.web import Reply, Web
from preheat.agent.blobs.workers import one_for_each_core

# A live peer answers within this time, if only to say that it has nothing yet.
PEER_WAIT = 3.0


class Body(NamedTuple):
    readinto: Callable[[memoryview], int]
    whole: bool = False
    """The server ignored the range, and sends the blob from its first byte."""


class Source:
    patience = 60.0
    """How long it may fail without giving a byte before the next source is tried."""
    first_patience = 1.0
    """The same, while it has never answered."""
    rest = 60.0
    """How long it is then left alone."""
    uplink = False
    streams = one_for_each_core(least=8)
    """How many read from it at once. Over the uplink, that is found by trial."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.not_before = 0.0
        self.trouble: Trouble | None = None
        self._answered = False
        self._failing_since: float | None = None
        self._resting_until = 0.0

    def open(self, blob: Blob, start: int, end: int, verified: bool) -> ContextManager[Body]:
        """With `verified`, a peer must not forward bytes whose hash it has yet to check."""
        raise NotImplementedError

    def close(self) -> None:
        """Free what it keeps between reads."""

    @property
    def usable(self) -> bool:
        return time.monotonic() >= self._resting_until

    def worked(self) -> None:
        self._answered, self._failing_since = True, None

    def recovered(self) -> None:
        self._failing_since, self._resting_until = None, 0.0

    def failed(self, trouble: Trouble, began: float | None = None) -> bool:
        """Whether this is the failure that makes it unusable. The request `began` at that time."""
        now, was_usable = time.monotonic(), self.usable
        self.trouble = trouble
        self._answered = self._answered or not isinstance(trouble, Unreachable)
        # Behind a firewall that drops packets, one timeout says enough.
        since = began if began and self.uplink and not self._answered else now
        since = self._failing_since = self._failing_since or since
        if now - since < self._patience_now:
            return False
        self._resting_until = now + (self.rest if self._answered or self.uplink else math.inf)
        return was_usable

    def backoff(self, failures: int) -> float:
        return min(0.1 * 2.0 ** min(failures, 10), self._patience_now / 8)

    @property
    def _patience_now(self) -> float:
        return self.patience if self._answered else self.first_patience


class Peer(Source):
    # Long enough for a peer whose SSH connection dropped to be given a new agent.
    patience = 5.0
    streams = one_for_each_core(least=2)

    def __init__(self, name: str, address: str, port: int, token: str, upstream: bool) -> None:
        """Only a peer that is `upstream` is waited for. Waiting in both directions would never end."""
        super().__init__(name)
        self._url = f"http://[{address}]:{port}" if ":" in address else f"http://{address}:{port}"
        self._token = token
        self.upstream = upstream
        self._web = Web(PEER_WAIT * 5, direct=True)

    @contextlib.contextmanager
    def open(self, blob: Blob, start: int, end: int, verified: bool) -> Iterator[Body]:
        accept = "held" if not self.upstream else "verified" if verified else "arriving"
        headers = {"Range": f"bytes={start}-{end - 1}", "X-Accept": accept}
        reply = self._web.request(f"{self._url}/{blob.digest}", headers, "Bearer " + self._token)
        if reply.status == 503:
            reply.close()
            raise NotYet("")
        with reply.accepted():
            yield Body(reply.readinto)

    def close(self) -> None:
        self._web.close()


class Nas(Source):
    patience = 5.0

    @contextlib.contextmanager
    def open(self, blob: Blob, start: int, end: int, verified: bool) -> Iterator[Body]:
        found = (path for path in blob.copies if os.path.isfile(path) and os.path.getsize(path) == blob.size)
        path = next(found, None)
        if path is None:
            raise Lacking("it has no copy")
        try:
            file = open(path, "rb", buffering=0)  # noqa: SIM115
        except OSError as error:
            raise Lacking(f"{error.strerror}: {path}") from None

        def readinto(buffer: memoryview) -> int:
            try:
                return file.readinto(buffer)
            except OSError as error:
                raise Trouble(f"{error.strerror}: {path}") from None

        with file:
            file.seek(start)
            yield Body(readinto)
            release_pages(file.fileno(), start, end - start)


class Origin(Source):
    """The Hub or a registry. Both answer with a link to a CDN, which is used until it expires."""

    first_patience = 3.0
    # Until a probe has seen it answer, so that no stream waits on it again.
    rest = math.inf
    uplink = True

    @contextlib.contextmanager
    def open(self, blob: Blob, start: int, end: int, verified: bool) -> Iterator[Body]:
        headers = {} if (start, end) == (0, blob.size) else {"Range": f"bytes={start}-{end - 1}"}
        with self._request(blob, headers) as reply:
            given = re.match(r"bytes (\d+)-", reply.headers.get("Content-Range", ""))
            if reply.status == 206 and (not given or int(given[1]) != start):
                raise Lacking(f"{reply.host} sent another range than the one asked for")
            yield Body(reply.readinto, whole=reply.status != 206)

    def _request(self, blob: Blob, headers: dict[str, str]) -> Reply:
        raise NotImplementedError


def signed_reply(reply: Reply) -> Reply:
    """Itself, unless its status is an error. When a CDN refuses a link, a new one may work."""
    if "?" in reply.url and reply.status in (400, 401, 403, 410):
        reply.close()
        raise Trouble(f"{reply.host} refused a download link with {reply.status}")
    return reply.accepted()
