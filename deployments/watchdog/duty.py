"""Checking one service for one of its deployments, and starting that deployment's runs."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from dataclasses import dataclass

from preheat.errors import Interrupted, PreheatError
from preheat.nodes.fleet import in_background
from preheat.server.api import Server, ServerUnreachable
from preheat.server.runs import ENDED, create_run, is_paused, run_in_flight
from preheat.upkeep.triage import Concerns, Glance, Handled, is_run_due

# A node tells of a change within a second. Until then, the survey may lack what explains new trouble.
_SETTLE_S = 1.2
_FOLLOW_S = 1.0
_FOLLOW_A_LOCKED_RUN_S = 10.0
_WHILE_PAUSED_S = 10.0
_PUT_OFF_S = 60.0

Checker = Callable[[], Concerns | None]
"""It gives None if it cannot tell yet."""


@dataclass
class _Run:
    id: str
    is_ours: bool
    asked_at: float


class Duty:
    """`tick` waits only for the Prefect server. A check, which may wait for a node, has its own thread."""

    def __init__(
        self, server: Server, deployment: str, period_s: float, first_wait_s: float, first_check_s: float
    ) -> None:
        """`deployment` is FLOW/NAME, since its id changes when the server loses its database."""
        self._server, self._path = server, f"/deployments/name/{deployment}"
        self._period_s, self._first_wait_s = period_s, first_wait_s
        self._check_at = time.monotonic() + first_check_s
        self._checking: Future[Concerns | None] | None = None
        self._is_outdated = False
        """Whether the service has changed under the check that is going on."""
        self._found: Concerns = {}
        self._glance, self._news_at = Glance(), 0.0
        self._handled = Handled()
        self._run: _Run | None = None
        self._paused_until = 0.0
        self._is_paused = False

    @property
    def is_free(self) -> bool:
        """Whether it could start a run now."""
        return not (self._run or self._is_paused)

    @property
    def is_paused(self) -> bool:
        return self._is_paused

    def tick(self, glance: Glance, checker: Checker, parameters: Mapping[str, object]) -> None:
        """A run that it starts gets the `parameters`, besides its deployment's."""
        now = time.monotonic()
        self._take_in(glance, now)
        if self._checking and self._checking.done():
            self._collect(self._checking, now)
        if (self._run and not self._has_ended(self._run, now)) or now < self._paused_until:
            return
        if self._is_paused and self._open_deployment() is None:
            return
        if now >= self._check_at and not self._checking:
            self._check_at, self._is_outdated = now + self._period_s, False
            self._checking = in_background(lambda: self._check(checker))
        is_settled = now - self._news_at >= _SETTLE_S
        if is_settled and is_run_due(self._concerns, self._handled, self._first_wait_s, now):
            self._start(parameters, now)

    @property
    def _concerns(self) -> Concerns:
        return {**dict.fromkeys(self._glance.outages), **self._found}

    def _take_in(self, glance: Glance, now: float) -> None:
        before, self._glance = self._glance, glance
        if glance == before:
            return
        if glance.outages - before.outages:
            self._news_at = now
        if self._found or self._checking or before.outages - glance.outages:
            self._check_afresh()

    def _check_afresh(self) -> None:
        self._found, self._is_outdated, self._check_at = {}, True, 0

    def _check(self, checker: Checker) -> Concerns | None:
        if self._open_deployment() is None:
            return None
        try:
            return checker()
        except (Interrupted, ServerUnreachable):
            return None
        except Exception as error:
            # A run would meet it too, and is the one to say so.
            kind = error.node if isinstance(error, PreheatError) else None
            return {f"the check fails with {type(error).__name__} on {kind}": None}

    def _collect(self, checking: Future[Concerns | None], now: float) -> None:
        self._checking = None
        if self._is_outdated:
            return
        found = None if checking.exception() else checking.result()
        if found is None:
            self._found = {}
            self._check_at = min(self._check_at, now + _PUT_OFF_S)
        else:
            if found.keys() - self._concerns.keys():
                self._news_at = now
            self._found = found
            self._handled = self._handled.checked(self._concerns)

    def _open_deployment(self) -> str | None:
        """Its id, unless it is paused or deleted."""
        found = self._server.request("GET", self._path)
        self._is_paused = not found or is_paused(found)
        if self._is_paused:
            self._paused_until = time.monotonic() + _WHILE_PAUSED_S
        return None if self._is_paused else str(found["id"])

    def _start(self, parameters: Mapping[str, object], now: float) -> None:
        if (deployment := self._open_deployment()) is None:
            return
        # A run that is under way may have looked before the trouble began, so it handles nothing.
        if other := run_in_flight(self._server, deployment):
            self._run = _Run(other, is_ours=False, asked_at=now)
            return
        self._run = _Run(create_run(self._server, deployment, parameters), is_ours=True, asked_at=now)
        self._handled = self._handled.started(self._concerns, now)

    def _has_ended(self, run: _Run, now: float) -> bool:
        if now - run.asked_at < (_FOLLOW_A_LOCKED_RUN_S if self._glance.is_locked else _FOLLOW_S):
            return False
        run.asked_at = now
        found = self._server.request("GET", f"/flow_runs/{run.id}")
        if found and found["state_type"] not in ENDED:
            return False
        if run.is_ours:
            failed = bool(found) and found["state_type"] == "FAILED"
            self._handled = self._handled.ended(time.monotonic(), failed=failed)
        self._run = None
        self._check_afresh()
        return True
