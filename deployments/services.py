"""A serve file's services, checked for `serve`. Only Prefect can judge their cron schedules."""

from __future__ import annotations

from pathlib import Path

from preheat.errors import InputError
from preheat.server.listed import Listed as Listed
from preheat.server.listed import read_serve_file as read_serve_file
from preheat.server.listed import services_of
from preheat.spec.serve_file import ServeFile


def listed_services(config: ServeFile, path: Path) -> list[Listed]:
    for number, entry in enumerate(config.services, 1):
        for key in ("benchmark", "eval", "prefetch", "prune"):
            if (cron := getattr(entry, key)) and not _is_cron(cron):
                raise InputError(
                    f"{path}: services[{number}]: {key}: {cron!r} is not a cron schedule",
                    hint='"30 3 * * 0" is 03:30 on Sundays.',
                )
    return services_of(config, path)


def _is_cron(text: str) -> bool:
    from prefect.schedules import Cron

    try:
        Cron(text)
    except ValueError:
        return False
    return True
