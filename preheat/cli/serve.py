"""`preheat serve`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from preheat.cli.output import err, printable
from preheat.deployments.services import read_serve_file
from preheat.server.choice import ensure_server, load_no_authorities


def serve(
    config: Annotated[
        Path | None, Parameter(help="The services that should run. Without it, only the forms are served.")
    ] = None,
) -> None:
    """Serve the Prefect UI's forms, the schedules, the triggers and the webhook, until it is stopped."""
    settings = read_serve_file(config) if config else None
    server = ensure_server(_say)
    load_no_authorities(server)

    from preheat.deployments.serving import keep_serving

    keep_serving(server, settings, config or Path(), _say)


def _say(line: str) -> None:
    err.print(printable(line))
