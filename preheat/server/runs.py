"""Asking the server for runs of a deployment."""

from __future__ import annotations

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

from preheat.errors import Refused
from preheat.server.api import Server

FORMS = "preheat"
"""The name of each flow's general deployment."""
FLOWS = (
    "status",
    "deploy",
    "redeploy",
    "rollback",
    "start",
    "stop",
    "prefetch",
    "benchmark",
    "evaluate",
    "tune",
    "remove",
    "prune",
    "drain",
    "resume",
    "watch",
    "supervise",
)
"""Those that have a form. `apply` has none, as a form could not show what it would remove."""
ACTIVE = ("PENDING", "RUNNING", "CANCELLING")
ENDED = ("COMPLETED", "FAILED", "CRASHED", "CANCELLED")


def create_run(
    server: Server,
    deployment_id: object,
    parameters: Mapping[str, Any] | None = None,
    *,
    at: datetime | None = None,
    name: str | None = None,
    once_for: str | None = None,
) -> str:
    """Its id. A second call with the same `once_for` returns the first run."""
    state = {"type": "SCHEDULED", "state_details": {"scheduled_time": (at or datetime.now(UTC)).isoformat()}}
    body = {
        "parameters": dict(parameters or {}),
        "state": state,
        "idempotency_key": once_for,
        "enforce_parameter_schema": False,
        **({"name": name} if name else {}),
    }
    run = server.request("POST", f"/deployments/{deployment_id}/create_flow_run", body)
    if run is None:
        raise Refused("the deployment was deleted", hint="Start `preheat serve` again.")
    return str(run["id"])


def due_runs(server: Server, deployment_id: object) -> list[dict[str, Any]]:
    """Runs whose time has come and that nothing has started."""
    wanted = {
        "state": {"type": {"any_": ["SCHEDULED"]}},
        "expected_start_time": {"before_": datetime.now(UTC).isoformat()},
    }
    return _runs(server, deployment_id, wanted)


def has_active_run(server: Server, deployment_id: object) -> bool:
    return bool(_runs(server, deployment_id, {"state": {"type": {"any_": ACTIVE}}}))


def run_in_flight(server: Server, deployment_id: object) -> str | None:
    """The id of one that is due or under way. Due ones come first, so that none is missed as it starts."""
    runs = due_runs(server, deployment_id) or _runs(
        server, deployment_id, {"state": {"type": {"any_": ACTIVE}}}
    )
    return str(runs[0]["id"]) if runs else None


def is_paused(deployment: Mapping[str, Any]) -> bool:
    """The UI has a switch for the deployment, and one for its schedule."""
    return bool(deployment["paused"]) or is_interval_off(deployment)


def is_interval_off(deployment: Mapping[str, Any]) -> bool:
    intervals = [each for each in deployment["schedules"] if "interval" in each["schedule"]]
    return bool(intervals) and not any(each["active"] for each in intervals)


def active_subflow_runs(server: Server, run_id: str) -> list[dict[str, Any]]:
    wanted = {"parent_flow_run_id": {"any_": [run_id]}, "state": {"type": {"any_": ACTIVE}}}
    return list(server.request("POST", "/flow_runs/filter", {"flow_runs": wanted}))


def last_state_name(server: Server, deployment_id: object) -> str | None:
    wanted = {"state": {"type": {"any_": ["COMPLETED", "FAILED"]}}}
    runs = _runs(server, deployment_id, wanted, sort="END_TIME_DESC", limit=1)
    return runs[0]["state_name"] if runs else None


def _runs(server: Server, deployment_id: object, wanted: dict[str, Any], **more: Any) -> list[dict[str, Any]]:
    body = {"flow_runs": {"deployment_id": {"any_": [str(deployment_id)]}, **wanted}, **more}
    return list(server.request("POST", "/flow_runs/filter", body))
