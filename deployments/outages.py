"""Seeing `preheat serve` through the times when its Prefect server is away."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from contextlib import suppress

from preheat.deployments.abandoned import settle
from preheat.deployments.registration import Registered, clear_backlog
from preheat.deployments.runner import PatientRunner
from preheat.errors import PreheatError, Refused
from preheat.server.api import Server
from preheat.server.background import restart_server, running_server, was_stopped

_LOOK_EVERY_S = 2.0
_ANSWER_S = 20.0
_LONGEST_WAIT_S = 60.0


class ServerWatch:
    """Starts preheat's own server again when it dies, and waits for any other."""

    def __init__(
        self, server: Server, register: Callable[[], list[Registered]], say: Callable[[str], None]
    ) -> None:
        self._server, self._register, self._say = server, register, say
        own = running_server()
        self._is_own = own is not None and own.api_url == server.api_url
        self._said: set[str] = set()
        """The kinds of trouble in this outage. Empty while the server answers."""
        self._runner: PatientRunner | None = None
        self.deployments = register()
        self.failure: PreheatError | None = None
        """Why it has given up."""

    def start(self, runner: PatientRunner | None, give_up: Callable[[], None]) -> None:
        self._runner = runner
        threading.Thread(target=self._watch, args=(give_up,), name="server-watch", daemon=True).start()

    def _watch(self, give_up: Callable[[], None]) -> None:
        pause = _LOOK_EVERY_S
        while not self.failure:
            time.sleep(pause)
            try:
                self._look()
                pause = _LOOK_EVERY_S
            except Exception as error:
                hint = getattr(error, "hint", None) or ""
                self._once("failed", f"That failed, and will be tried again: {error}. {hint}".strip())
                pause = min(pause * 2, _LONGEST_WAIT_S)
        give_up()

    def _look(self) -> None:
        try:
            known = self._count_deployments()
        except PreheatError as error:
            self._hold_runs(True)
            self._bring_back(error)
            return
        if not known:
            self._once("empty", "The Prefect server has lost its deployments. Registering them again.")
            self.deployments = self._register()
            if self._runner:
                self._runner.take_on((each.id, each.definition.name) for each in self.deployments)
        self._free_slots()
        self._hold_runs(False)
        if self._said:
            self._said.clear()
            self._say(f"The Prefect server at {self._server.ui_url} is back.")

    def _count_deployments(self) -> int:
        """Unlike /health, this needs the password and the database."""
        ours = {"deployments": {"id": {"any_": [each.id for each in self.deployments]}}}
        count = self._server.request("POST", "/deployments/count", ours, timeout_s=_ANSWER_S)
        if not isinstance(count, int):
            raise Refused(f"something else answers at {self._server.api_url}")
        return count

    def _hold_runs(self, hold: bool) -> None:
        if self._runner:
            self._runner.on_hold = hold

    def _free_slots(self) -> None:
        """A failure here is no reason to stop supervising."""
        ended = self._runner.ended if self._runner else []
        for attempt in list(ended):
            with suppress(PreheatError):
                if settle(self._server, attempt):
                    ended.remove(attempt)
        for deployment in self.deployments if self._said else ():
            with suppress(PreheatError):
                clear_backlog(self._server, deployment, but_the_last=True)

    def _bring_back(self, error: PreheatError) -> None:
        own = running_server() if self._is_own else None
        if own and (own.api_url, own.auth_string) != (self._server.api_url, self._server.auth_string):
            self.failure = Refused(
                f"preheat's Prefect server was started with another address or password, at {own.ui_url}",
                hint="Start `preheat serve` again.",
            )
        elif self._is_own and was_stopped():
            self._once("stopped", "The Prefect server was stopped. Nothing is supervised until it starts.")
        elif own or not self._is_own:
            self._once("away", f"Nothing is supervised until the Prefect server is back: {error}")
        else:
            self._once("died", f"The Prefect server has died. Starting it again at {self._server.ui_url}.")
            restart_server(self._server)

    def _once(self, kind: str, line: str) -> None:
        if kind not in self._said:
            self._said.add(kind)
            self._say(line)
