"""Pointing a Prefect that is already imported at the server."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from prefect.context import refresh_global_settings_context
from prefect.settings import get_current_settings, temporary_settings

from preheat.server.api import Server
from preheat.server.choice import ensure_server
from preheat.server.settings import HEARTBEAT_S


def _to_stderr(line: str) -> None:
    print(line, file=sys.stderr)


@contextmanager
def attached_server(say: Callable[[str], None] = _to_stderr) -> Iterator[Server]:
    """Flows called inside use the server that Prefect is set to, or else preheat's own."""
    if server := current_server():
        yield server
        return
    server = ensure_server(say)
    # Prefect's log and event threads read the global settings, not those of this context.
    refresh_global_settings_context()
    updates: dict[Any, Any] = {
        "api.url": server.api_url,
        "api.auth_string": server.auth_string,
        "ui_url": server.ui_url,
        "flows.heartbeat_frequency": HEARTBEAT_S,
    }
    with temporary_settings(updates=updates):
        yield server


def current_server() -> Server | None:
    settings = get_current_settings()
    if not settings.api.url:
        return None
    api_url, password, key = settings.api.url.rstrip("/"), settings.api.auth_string, settings.api.key
    return Server(
        api_url=api_url,
        ui_url=(settings.ui_url or api_url.removesuffix("/api")).rstrip("/"),
        auth_string=password.get_secret_value() if password else None,
        api_key=key.get_secret_value() if key else None,
    )
