"""Telling someone that a cluster block cannot be read, which stops its supervision and its watch."""

from __future__ import annotations

import hashlib
from contextlib import suppress

import httpx
from prefect import get_client
from prefect.client.schemas.actions import VariableCreate
from prefect.exceptions import ObjectAlreadyExists, ObjectNotFound

from preheat.errors import PreheatError
from preheat.server.api import Server
from preheat.server.attach import current_server
from preheat.server.stored import UnreadableBlock
from preheat.tasks.announcing import announce
from preheat.upkeep.alerts import Alert


def announce_unreadable(error: PreheatError) -> None:
    """Once for each save of the block, however many rounds meet it. Any other error is passed over."""
    server = current_server()
    if not (isinstance(error, UnreadableBlock) and server and _is_first_to_know(server, error)):
        return
    cause = f"No service on {error.block} is supervised or watched until this is mended: {error.message}"
    announce(Alert("failed", "cluster block cannot be read", cause, error.hint), error.block, None)


def _is_first_to_know(server: Server, error: UnreadableBlock) -> bool:
    """The nodes cannot be found, so the note is a variable. Only one of the runs that race can create it."""
    tag = f"preheat-unreadable-{error.block}"[:200]
    name = f"{tag}-{hashlib.sha256(error.saved_at.encode()).hexdigest()[:12]}"
    with get_client(sync_client=True) as client:
        try:
            client.create_variable(VariableCreate(name=name, value=error.saved_at, tags=[tag]))
        except ObjectAlreadyExists:
            return False
        except httpx.HTTPError:
            # Twice is better than never.
            return True
        with suppress(PreheatError, ObjectNotFound, httpx.HTTPError):
            for note in server.request("POST", "/variables/filter", {"variables": {"tags": {"all_": [tag]}}}):
                if note["name"] != name:
                    client.delete_variable_by_name(note["name"])
    return True
