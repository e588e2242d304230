"""What all of a proxy's requests share."""

from __future__ import annotations

from pathlib import Path

from aiohttp import web

from . import headers
from .bodies import Buffered
from .formats import Settings
from .metrics import Metrics
from .state import State
from .upstreams.affinity import Affinity
from .upstreams.table import Table
from .upstreams.waiting import Waiting


class Gateway:
    def __init__(self, folder: Path) -> None:
        self.settings = Settings()
        self.key_names: dict[str, str] = {}
        self.retiring = False
        self.waiting = Waiting()
        self.table = Table(folder, lambda: self.waiting.wake(self._has_answer))
        self.affinity = Affinity()
        self.buffered = Buffered()
        self.metrics = Metrics()

    def apply(self, state: State) -> None:
        self.settings, self.key_names = state.settings or self.settings, state.key_names
        self.table.apply(state.routes, self.settings.limits.silence_seconds)

    async def begin(self, request: web.BaseRequest, response: web.StreamResponse) -> None:
        """Every reply to a client starts here."""
        headers.allow_origin(request, response)
        if self.retiring or not request.content.is_eof():
            response.force_close()
        await response.prepare(request)

    def _has_answer(self, name: str) -> bool:
        targets = self.table.targets(name)
        return not targets or any(upstream.up for upstream in targets)
