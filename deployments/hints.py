"""Turning any number of hints into at most one waiting run of a watch."""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Iterable

from preheat.errors import PreheatError
from preheat.server.api import Server, ServerUnreachable
from preheat.server.runs import create_run, due_runs

_PAUSE_S = 1.0
_log = logging.getLogger("prefect.preheat")


class Hints:
    def __init__(self, server: Server) -> None:
        self._server = server
        self._pending: set[str] = set()
        self._changed = threading.Condition()
        threading.Thread(target=self._deliver, name="hints", daemon=True).start()

    def add(self, deployment_ids: Iterable[str]) -> None:
        with self._changed:
            self._pending.update(deployment_ids)
            self._changed.notify()

    def _deliver(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._pending)
                taken, self._pending = self._pending, set()
            for deployment_id in taken:
                self._ask_for_a_look(deployment_id)
            time.sleep(_PAUSE_S)

    def _ask_for_a_look(self, deployment_id: str) -> None:
        try:
            # A run that has not started will see this push too.
            if not due_runs(self._server, deployment_id):
                create_run(self._server, deployment_id)
        except ServerUnreachable:
            self.add([deployment_id])
        except PreheatError as error:
            _log.error("A push started no run: %s", error)
