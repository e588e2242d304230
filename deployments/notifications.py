"""Automations that pass preheat's events to notification blocks."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from preheat.errors import InputError
from preheat.server.api import Server
from preheat.server.automations import OUR_RUNS, Automation, on_each_event
from preheat.spec.serve_file import Notify, ServeFile

_SUBJECT = "{{ event.resource.name }}: {{ event.event.split('.')[-1] | lower | replace('_', ' ') }}"
_BODY = "{{ event.payload.get('message') or event.resource.get('prefect.state-message') or event.event }}"


def notifications(server: Server, config: ServeFile, prefix: str) -> Iterator[Automation]:
    for number, notify in enumerate(config.notify, 1):
        action = {
            "type": "send-notification",
            "block_document_id": _block_id(server, notify),
            "subject": _SUBJECT,
            "body": _BODY,
        }
        for what, trigger in _triggers(notify):
            yield {
                "name": f"{prefix}{what} to {notify.block} ({number})",
                "trigger": on_each_event(trigger),
                "actions": [action],
            }


def _triggers(notify: Notify) -> Iterator[tuple[str, dict[str, Any]]]:
    if outcomes := sorted({f"preheat.{name}" for name in notify.on if name != "crashed"}):
        yield "outcomes", {"expect": outcomes}
    if "crashed" in notify.on:
        yield "crashed runs", {"expect": ["prefect.flow-run.Crashed"], **OUR_RUNS}


def _block_id(server: Server, notify: Notify) -> str:
    kind, name = notify.block.split("/")
    document = server.request("GET", f"/block_types/slug/{kind}/block_documents/name/{name}")
    if document is None:
        raise InputError(
            f"notify: there is no block {notify.block}", hint=f"Add it at {server.ui_url}/blocks/catalog"
        )
    if "notify" not in document["block_schema"]["capabilities"]:
        raise InputError(f"notify: {notify.block} is not a notification block")
    return str(document["id"])
