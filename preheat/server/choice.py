"""Which server a command uses: the user's, or else preheat's own."""

from __future__ import annotations

import os
from collections.abc import Callable
from pathlib import Path
from urllib.request import getproxies

from preheat.errors import Refused
from preheat.server.api import Server
from preheat.server.background import last_address, running_server, server_folder, start_server
from preheat.server.configured import configured_server
from preheat.server.settings import client_settings


def ensure_server(say: Callable[[str], None]) -> Server:
    """Starts one if need be, and puts its settings in the environment, where Prefect reads them on import."""
    if server := _users_server():
        if server.request("GET", "/admin/version") is None and not server.api_key:
            raise Refused(
                f"{server.api_url} is not the API of a Prefect server",
                hint="PREFECT_API_URL usually ends in /api.",
            )
    else:
        server = start_server(say)
        os.environ.setdefault("PREFECT_HOME", str(server_folder() / "client"))
        _bypass_proxy()
    os.environ.update(client_settings(server))
    return server


def load_no_authorities(server: Server) -> None:
    """For a process that talks to no other Prefect server, and for those that it starts.

    A run makes five clients, and Prefect has each read every certificate authority, even for plain HTTP.
    """
    if server.is_plain_loopback:
        os.environ.setdefault("PREFECT_API_SSL_CERT_FILE", str(Path(__file__).with_name("no-authority.pem")))


def existing_server() -> Server | None:
    """Starts nothing."""
    return _users_server() or running_server()


def _users_server() -> Server | None:
    """An address that names preheat's own server needs no password from the user, and may be started."""
    server = configured_server()
    if server is None or server.api_url != last_address():
        return server
    return None if running_server() or os.environ.get("PREFECT_UI_URL") == server.ui_url else server


def _bypass_proxy() -> None:
    proxies = getproxies()
    exempt = [host for host in proxies.pop("no", "").split(",") if host]
    if proxies and "127.0.0.1" not in exempt and exempt != ["*"]:
        os.environ["no_proxy"] = os.environ["NO_PROXY"] = ",".join([*exempt, "127.0.0.1"])
