"""The Hub as a source. It counts each request to `/resolve/` against a quota."""

from __future__ import annotations

import collections
import threading
import time
from collections.abc import Mapping
from urllib.parse import urlsplit

from preheat.agent.blobs.blob import Blob
from preheat.agent.blobs.sources import Origin, signed_reply
from preheat.agent.blobs.trouble import Lacking, Trouble, Unreachable
from preheat.agent.blobs.web import Reply, Web


class _Link:
    def __init__(self) -> None:
        self.url: str | None = None
        self.resolving = threading.Lock()
        self.failure: tuple[float, Trouble] | None = None
        """When the latest try to resolve it failed, and why."""


class Hub(Origin):
    """A file is resolved once for all its streams, and again when its link expires."""

    def __init__(self, web: Web, endpoint: str, token: str | None) -> None:
        super().__init__("the Hub")
        self._web, self._endpoint, self._token = web, endpoint, token
        self._links: dict[str, _Link] = collections.defaultdict(_Link)
        self._finding = threading.Lock()

    def close(self) -> None:
        self._web.close()

    def _request(self, blob: Blob, headers: dict[str, str]) -> Reply:
        with self._finding:
            link = self._links[blob.digest]
        began, expired = time.monotonic(), None
        while True:
            with link.resolving:
                if link.url is None or link.url is expired:
                    return self._resolve(link, blob, headers, began)
                url = link.url
            try:
                return self._ask(url, headers).accepted()
            except (Lacking, Unreachable):
                if expired is not None:
                    raise Trouble(f"{urlsplit(url).netloc} did not take a new download link") from None
                expired = url

    def _resolve(self, link: _Link, blob: Blob, headers: dict[str, str], began: float) -> Reply:
        # Streams that waited for a try share its failure, or each would sit out the same timeout in turn.
        if link.failure and link.failure[0] > began:
            raise link.failure[1]
        link.url = None
        try:
            reply = self._web.request(
                self._endpoint + blob.url, {}, self._authorization, more=lambda url: _unbound(url, headers)
            )
            link.url = signed_reply(reply).url
        except Trouble as trouble:
            link.failure = time.monotonic(), trouble
            raise
        if _unbound(reply.url, headers) == headers:
            return reply
        # A mirror that serves the file itself has no link to bind.
        reply.close()
        return self._ask(reply.url, headers).accepted()

    def _ask(self, url: str, headers: Mapping[str, str]) -> Reply:
        at_home = urlsplit(url)[:2] == urlsplit(self._endpoint)[:2]
        return self._web.request(url, headers, self._authorization if at_home else None)

    @property
    def _authorization(self) -> str | None:
        return self._token and "Bearer " + self._token


def _unbound(url: str, headers: Mapping[str, str]) -> Mapping[str, str]:
    """The CDN binds a link to the `Range` that `/resolve/` was sent, and refuses any other."""
    return {} if "/resolve/" in urlsplit(url).path else headers
