"""An image registry as a source."""

from __future__ import annotations

from preheat.agent.blobs.blob import Blob
from preheat.agent.blobs.sources import Origin, signed_reply
from preheat.agent.blobs.trouble import Lacking, Unreachable
from preheat.agent.blobs.web import Reply
from preheat.agent.images.registry import Registry


class RegistryOrigin(Origin):
    def __init__(self, registry: Registry) -> None:
        super().__init__("the registry")
        self._registry = registry
        self._links: dict[str, str] = {}

    def close(self) -> None:
        self._registry.close()

    def _request(self, blob: Blob, headers: dict[str, str]) -> Reply:
        if link := self._links.get(blob.digest):
            try:
                return self._registry.web.request(link, headers).accepted()
            except (Lacking, Unreachable):
                self._links.pop(blob.digest, None)
        reply = signed_reply(self._registry.request(blob.url, headers))
        if "?" in reply.url and headers:
            self._links[blob.digest] = reply.url
        return reply
