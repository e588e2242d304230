"""Executing the deployments' runs, each in a process of its own."""

from __future__ import annotations

import asyncio
import logging
import signal
import tempfile
from collections.abc import Awaitable, Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any, Self
from uuid import UUID

from prefect.client.schemas.objects import FlowRun
from prefect.runner import Runner

from preheat.deployments.abandoned import Attempt

_POLL_S = 1
_GLANCE_S = 0.25
_EXPLAINED_S = 5


class PatientRunner(Runner):
    """Prefect's own cancels its runs on SIGTERM, and when the server stays away for a minute or two.

    Either would cut a deploy short while the service is down.
    """

    def __init__(self, deployments: Iterable[tuple[str, str]], limit: int) -> None:
        # Pausing on exit would also stop another controller that serves the same deployments.
        super().__init__("preheat", _POLL_S, prefetch_seconds=_POLL_S, limit=limit, pause_on_shutdown=False)
        self.take_on(deployments)
        self.on_hold = False
        """While it is set, no run is started."""
        self.ended: list[Attempt] = []
        self._attempts: dict[UUID, Attempt] = {}
        self._polls_fail = self._observer_failed = False
        self._signals = 0
        self._announce: Callable[[], None] = lambda: None
        for request in (signal.SIGINT, signal.SIGTERM):
            signal.signal(request, self.handle_sigterm)
        # It would report each outage a second time, with a traceback.
        logging.getLogger("prefect.FlowRunCancellingObserver").setLevel(logging.CRITICAL)

    def take_on(self, deployments: Iterable[tuple[str, str]]) -> None:
        # `add_deployment` would write each one again, and undo a pause that was set in the UI.
        for deployment_id, name in deployments:
            self._deployment_registry.register_deployment(UUID(deployment_id), name)

    def takes_runs(self) -> bool:
        return self.started and not (self.on_hold or self._signals)

    async def __aenter__(self) -> Self:
        # Prefect's own is under one folder in /tmp, which only the first user to make it can write to.
        self._tmp_dir = Path(tempfile.mkdtemp(prefix="preheat-runner-"))
        await super().__aenter__()
        for part, method, wrapper in (
            (self._scheduled_run_poller, "_get_scheduled_flow_runs", self._poll),
            (self._scheduled_run_poller, "_submit_run", self._attempt),
            (self._state_proposer, "propose_pending", self._take),
        ):
            setattr(part, method, partial(wrapper, getattr(part, method)))
        self._announce()
        return self

    def handle_sigterm(self, *args: Any, **kwargs: Any) -> None:
        self._signals += 1

    def run(self, announce: Callable[[], None] = lambda: None) -> None:
        """`announce` is called once it has started. From then on it outlasts the server."""
        self._announce = announce
        asyncio.run(self._until_signalled())

    async def _poll(self, ask: Callable[[], Awaitable[list[FlowRun]]]) -> list[FlowRun]:
        if self.on_hold:
            return []
        asking = asyncio.ensure_future(self._ask(ask))
        try:
            # Prefect's client would be in the middle of a long backoff when the server came back.
            while not (asking.done() or self.on_hold):
                await asyncio.wait([asking], timeout=_GLANCE_S)
            return [] if self.on_hold else asking.result()
        finally:
            asking.cancel()

    async def _ask(self, ask: Callable[[], Awaitable[list[FlowRun]]]) -> list[FlowRun]:
        try:
            if self._observer_failed and self._cancelling_observer:
                await self._cancelling_observer._check_for_cancelled_flow_runs()  # type: ignore[no-untyped-call]
            runs = await ask()
        except Exception as error:
            # If an outage is the cause, `on_hold` ends this wait, and it is reported only once.
            await asyncio.sleep(_EXPLAINED_S)
            if not self._polls_fail:
                self._logger.warning("Cannot ask the Prefect server for runs: %r", error)
            self._polls_fail = True
            return []
        self._polls_fail = False
        return runs

    async def _handle_cancellation_observer_failure(self) -> None:
        """It gives up for good in a long outage, so from then on each poll looks for cancelled runs."""
        self._observer_failed = True

    async def _cancel_run(self, flow_run: FlowRun | UUID, state_msg: str | None = None) -> None:
        """An error from here would end the runner, and every other run with it."""
        try:
            await super()._cancel_run(flow_run, state_msg)
        except Exception as error:
            self._logger.warning("A cancel did not go through: %r", error)

    async def _attempt(self, submit: Callable[..., Awaitable[None]], run: FlowRun, *rest: Any) -> None:
        self._attempts[run.id] = Attempt(str(run.id))
        try:
            await submit(run, *rest)
        finally:
            self.ended.append(self._attempts.pop(run.id))

    async def _take(self, propose: Callable[[FlowRun], Awaitable[bool]], run: FlowRun) -> bool:
        taken = self._attempts[run.id].taken = await propose(run)
        return taken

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
