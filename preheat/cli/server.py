"""`preheat server start` and `preheat server stop`."""

from __future__ import annotations

from preheat.cli.options import JsonOption
from preheat.cli.output import err, out, print_json
from preheat.errors import PreheatError
from preheat.server.background import password_file, running_server, stop_server
from preheat.server.choice import ensure_server


def start(*, as_json: JsonOption = False) -> None:
    """Start the background Prefect server and its UI, or say where it runs."""
    server = ensure_server(err.print)
    own = running_server()
    password = str(password_file()) if own and own.api_url == server.api_url else None
    if as_json:
        addresses = {"api_url": server.api_url, "ui_url": server.ui_url}
        print_json({**addresses, "started": server.started, "password_file": password})
        return
    out.print(f"The Prefect UI is at {server.ui_url}")
    if password and not server.started:
        out.print(f"Its password is in {password}")


def stop(*, as_json: JsonOption = False) -> None:
    """End the background Prefect server. Services keep serving, and run history is kept."""
    stopped = stop_server()
    if survivor := running_server():
        raise PreheatError(f"the Prefect server at {survivor.ui_url} did not end")
    if as_json:
        print_json({"stopped": stopped})
    else:
        out.print(
            "The Prefect server has stopped." if stopped else "preheat's Prefect server is not running."
        )
