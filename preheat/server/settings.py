"""The Prefect settings that preheat runs with."""

from __future__ import annotations

import os
from pathlib import Path

from preheat.server.api import Server

HEARTBEAT_S = 30
RUNS_KEPT_DAYS = 120
"""A deploy leaves about 0.5 MB, so ten services that are each deployed every night stay under 1 GB."""

_NO_TELEMETRY = {
    "DO_NOT_TRACK": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
}
_CLIENT_DEFAULTS = {
    "PREFECT_FLOWS_HEARTBEAT_FREQUENCY": str(HEARTBEAT_S),
    "PREFECT_SERVER_EPHEMERAL_ENABLED": "false",
}
_SERVER_DEFAULTS = {
    # Sweeps for features that preheat does not use. At their default rates they keep an idle server busy.
    "PREFECT_SERVER_SERVICES_PAUSE_EXPIRATIONS_LOOP_SECONDS": "300",
    "PREFECT_SERVER_SERVICES_CLEANUP_RECONCILER_LOOP_SECONDS": "300",
    "PREFECT_SERVER_SERVICES_LATE_RUNS_LOOP_SECONDS": "30",
    # The default of an hour fills the UI with a hundred future runs of each short schedule.
    # Under five minutes, Prefect holds back a scheduled run's events from the automations.
    "PREFECT_SERVER_SERVICES_SCHEDULER_MIN_SCHEDULED_TIME": "PT10M",
    "PREFECT_SERVER_SERVICES_EVENT_PERSISTER_FLUSH_INTERVAL": "1",
    # By default each state of each task run is written in a transaction of its own.
    "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_BATCH_SIZE": "100",
    "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_FLUSH_INTERVAL": "1",
    "PREFECT_SERVER_DEPLOYMENTS_CONCURRENCY_SLOT_WAIT_SECONDS": "3",
    # Leases in memory are lost in a restart, and their slots then stay taken.
    "PREFECT_SERVER_CONCURRENCY_LEASE_STORAGE": "prefect.server.concurrency.lease_storage.filesystem",
    # By default a run is kept for ever, with its logs and artifacts. Events are kept for a week.
    "PREFECT_SERVER_SERVICES_DB_VACUUM_ENABLED": "events,flow_runs",
    "PREFECT_SERVER_SERVICES_DB_VACUUM_RETENTION_PERIOD": f"P{RUNS_KEPT_DAYS}D",
    "PREFECT_SERVER_DATABASE_TIMEOUT": "60",
    "PREFECT_SERVER_DATABASE_CONNECTION_TIMEOUT": "60",
}


def client_settings(server: Server) -> dict[str, str]:
    """What a process that runs flows against the server needs. The user's own choices win over defaults."""
    defaults = {name: os.environ.get(name, value) for name, value in _CLIENT_DEFAULTS.items()}
    password = {"PREFECT_API_AUTH_STRING": server.auth_string} if server.auth_string else {}
    address = {"PREFECT_API_URL": server.api_url, "PREFECT_UI_URL": server.ui_url}
    return _NO_TELEMETRY | defaults | address | password


def server_environment(server: Server, folder: Path) -> dict[str, str]:
    inherited = {
        name: value
        for name, value in os.environ.items()
        if name.startswith("PREFECT_SERVER_") or not name.startswith("PREFECT_")
    }
    own = {
        "PREFECT_HOME": str(folder),
        "PREFECT_SERVER_API_AUTH_STRING": server.auth_string or "",
        # A relative address keeps the UI working through an SSH tunnel on any port.
        "PREFECT_SERVER_UI_API_URL": "/api",
        # By default the UI is unpacked into site-packages, which may be read-only.
        "PREFECT_SERVER_UI_STATIC_DIRECTORY": str(folder / "ui"),
    }
    return _SERVER_DEFAULTS | inherited | client_settings(server) | own
