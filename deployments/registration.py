"""Bringing the server's deployments in line with the definitions, and touching nothing that already is."""

from __future__ import annotations

import hashlib
import json
import socket
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from preheat.deployments.definitions import Definition
from preheat.deployments.detach import HOST_LABEL
from preheat.deployments.forms import Choices, form_of
from preheat.server.api import Server
from preheat.server.automations import TAG, Automation, on_each_event
from preheat.server.overviews import overview_url
from preheat.server.runs import FORMS, due_runs, has_active_run, is_interval_off
from preheat.spec.serve_file import ServeFile
from preheat.tasks.markdown import link

_OWNER_LABEL = "preheat.serve-file"


@dataclass(frozen=True)
class Registered:
    id: str
    definition: Definition
    changed: bool


def register(
    server: Server, config: ServeFile, definition: Definition, choices: Choices, clusters: Sequence[str] = ()
) -> Registered:
    """A general deployment links to the overviews of all the `clusters`."""
    # A service's own deployments come filled in, and a new block elsewhere is no reason to write them again.
    body = _body(config, definition, choices if definition.name == FORMS else dict.fromkeys(choices, ()))
    body["description"] += _links(server, [definition.cluster] if definition.cluster else clusters)
    version = hashlib.sha256(json.dumps(body, sort_keys=True).encode()).hexdigest()[:12]
    found = server.request("GET", f"/deployments/name/{definition.flow.name}/{definition.name}")
    if found and found["version"] == version:
        return Registered(found["id"], definition, changed=False)
    flow = server.request("POST", "/flows/", {"name": definition.flow.name})
    body |= {"flow_id": flow["id"], "version": version, "paused": bool(found and found["paused"])}
    if found and is_interval_off(found):
        # Prefect would turn on a schedule that has changed.
        for each in (each for each in body["schedules"] if "interval" in each["schedule"]):
            each["active"] = False
    return Registered(server.request("POST", "/deployments/", body)["id"], definition, changed=True)


def retire_others(server: Server, config: ServeFile, kept: Sequence[Registered]) -> list[str]:
    """Delete the deployments that this file made and no longer asks for. Returns their names."""
    retired = []
    for found in _all_deployments(server):
        if found["labels"].get(_OWNER_LABEL) == config.name and found["id"] not in {each.id for each in kept}:
            server.request("DELETE", f"/deployments/{found['id']}")
            retired.append(f"{found['entrypoint'].rpartition('.')[2]}/{found['name']}")
    return retired


def clear_backlog(server: Server, deployment: Registered, *, but_the_last: bool = False) -> None:
    """What piled up or was left held while nothing served it."""
    if deployment.definition.schedules:
        missed = [run for run in due_runs(server, deployment.id) if run["auto_scheduled"]]
        missed.sort(key=lambda run: run["expected_start_time"])
        for run in missed[:-1] if but_the_last else missed:
            server.request("DELETE", f"/flow_runs/{run['id']}")
    if deployment.definition.when_busy and not has_active_run(server, deployment.id):
        found = server.request("GET", f"/deployments/{deployment.id}")
        limit = found and found["global_concurrency_limit"]
        if limit and limit["active_slots"]:
            server.request("PATCH", f"/v2/concurrency_limits/{limit['id']}", {"active_slots": 0})


def trigger_of(deployment: Registered, name: str) -> Automation:
    return {
        "name": name,
        "trigger": on_each_event(deployment.definition.trigger or {}),
        "actions": [{"type": "run-deployment", "source": "selected", "deployment_id": deployment.id}],
    }


def _links(server: Server, clusters: Sequence[str]) -> str:
    links = [link(f"What serves on {name}", overview_url(server, name)) for name in dict.fromkeys(clusters)]
    return "\n\n" + (
        " · ".join(links) or link("Each cluster's overview", f"{server.ui_url}/artifacts?name=overview")
    )


def _all_deployments(server: Server) -> list[dict[str, Any]]:
    found: list[dict[str, Any]] = []
    while page := server.request("POST", "/deployments/filter", {"offset": len(found)}):
        found += page
    return found


def _body(config: ServeFile, definition: Definition, choices: Choices) -> dict[str, Any]:
    labels = {} if definition.name == FORMS else {_OWNER_LABEL: config.name}
    return {
        "name": definition.name,
        "description": (definition.flow.description or "").partition("Args:")[0].strip(),
        "entrypoint": definition.entrypoint,
        "tags": sorted({TAG, *filter(None, (definition.cluster, definition.service))}),
        "labels": labels | ({} if config.work_pool else {HOST_LABEL: socket.gethostname()}),
        "parameters": {name: value for name, value in definition.parameters.items() if value is not None},
        "parameter_openapi_schema": form_of(definition.flow, choices),
        "enforce_parameter_schema": True,
        "schedules": [{"schedule": schedule} for schedule in definition.schedules],
        "concurrency_limit": 1 if definition.when_busy else None,
        "concurrency_options": definition.when_busy and {"collision_strategy": definition.when_busy},
        "work_pool_name": config.work_pool,
        **({} if config.work_pool else {"work_queue_name": None}),
    }
