"""The server that the user chose, in the environment or in their Prefect profile."""

from __future__ import annotations

import os
import tomllib
from pathlib import Path

from preheat.server.api import Server


def configured_server() -> Server | None:
    settings = {**_profile(), **os.environ}
    api_url = settings.get("PREFECT_API_URL", "").rstrip("/")
    if not api_url:
        return None
    return Server(
        api_url=api_url,
        ui_url=settings.get("PREFECT_UI_URL", "").rstrip("/") or api_url.removesuffix("/api"),
        auth_string=settings.get("PREFECT_API_AUTH_STRING"),
        api_key=settings.get("PREFECT_API_KEY"),
    )


def _profile() -> dict[str, str]:
    home = Path(os.environ.get("PREFECT_HOME") or "~/.prefect")
    path = os.path.expanduser(os.environ.get("PREFECT_PROFILES_PATH") or home / "profiles.toml")
    try:
        document = tomllib.loads(Path(path).read_text())
    except (OSError, ValueError):
        # Prefect goes on without the file too.
        return {}
    active = os.environ.get("PREFECT_PROFILE") or document.get("active")
    return {name: str(value) for name, value in document.get("profiles", {}).get(active, {}).items()}
