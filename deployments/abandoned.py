"""Runs that nothing executes any more, but that the server never heard end. They would hold their slots."""

from __future__ import annotations

import time
from dataclasses import dataclass
from typing import Any

from preheat.server.api import Server
from preheat.server.runs import ACTIVE, active_subflow_runs

# Whoever takes a run moves it on from Pending at once.
_PENDING_S = 15.0
_MESSAGE = "Its process ended, or never started, while the Prefect server was away."


@dataclass
class Attempt:
    """The runner's try at one run."""

    run_id: str
    taken: bool = False
    """False if the server gave it to another controller, or if its answer was lost."""
    pending_since: float | None = None


def settle(server: Server, attempt: Attempt) -> bool:
    """For an attempt that is over. False if it is too soon to tell."""
    run = server.request("GET", f"/flow_runs/{attempt.run_id}")
    if not run:
        return True
    if not attempt.taken:
        if run["state_name"] != "Pending":
            return True
        attempt.pending_since = attempt.pending_since or time.monotonic()
        if time.monotonic() - attempt.pending_since < _PENDING_S:
            return False
    _end(server, run)
    return True


def _end(server: Server, run: dict[str, Any]) -> None:
    """Even a run whose own end was recorded may have left a subflow."""
    for subflow in active_subflow_runs(server, run["id"]):
        _end(server, subflow)
    if run["state_type"] not in ACTIVE:
        return
    cancelled = run["state_type"] == "CANCELLING"
    state = {"type": "CANCELLED"} if cancelled else {"type": "CRASHED", "message": _MESSAGE}
    server.request("POST", f"/flow_runs/{run['id']}/set_state", {"state": state, "force": True})
