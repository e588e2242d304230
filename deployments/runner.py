"""Executing the deployments' runs, each in a process of its own."""

from __future__ import annotations

import asyncio
import signal
from collections.abc import Iterable
from typing import Any
from uuid import UUID

from prefect.runner import Runner

_POLL_S = 1
_GLANCE_S = 0.25


class PatientRunner(Runner):
    """Prefect's own cancels its runs on SIGTERM, which would cut a deploy short while the service is down."""

    def __init__(self, deployments: Iterable[tuple[str, str]], limit: int) -> None:
        # Pausing on exit would also stop another controller that serves the same deployments.
        super().__init__("preheat", _POLL_S, prefetch_seconds=_POLL_S, limit=limit, pause_on_shutdown=False)
        # `add_deployment` would write each one again, and undo a pause that was set in the UI.
        for deployment_id, name in deployments:
            self._deployment_registry.register_deployment(UUID(deployment_id), name)
        self._signals = 0
        for request in (signal.SIGINT, signal.SIGTERM):
            signal.signal(request, self.handle_sigterm)

    def handle_sigterm(self, *args: Any, **kwargs: Any) -> None:
        self._signals += 1

    def run(self) -> None:
        asyncio.run(self._until_signalled())

    async def _until_signalled(self) -> None:
        polling = asyncio.ensure_future(self.start())
        while not (polling.done() or (self.started and self._signals)):
            await asyncio.sleep(_GLANCE_S)
        if not polling.done():
            await self._finish_runs()
            await self.astop()
        await polling

    async def _finish_runs(self) -> None:
        poller = self._scheduled_run_poller
        poller.stopping = True
        if poller._submitting_flow_run_ids:
            self._logger.info("Waiting for the runs in flight. A second signal cancels them.")
        while poller._submitting_flow_run_ids and self._signals < 2:
            await asyncio.sleep(_GLANCE_S)
