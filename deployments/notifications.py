"""Automations that pass preheat's events to notification blocks and to webhooks."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any

from preheat.deployments.receivers import forget_other_webhooks, notification_block, webhook_block
from preheat.server.api import Server
from preheat.server.automations import TAGGED_RUNS, Automation, on_each_event, unless_following
from preheat.spec.serve_file import Notify, ServeFile

# A process that is killed takes its subflows with it, and they are marked within a heartbeat of each other.
_CRASHES_ARE_ONE_FOR_S = 60
_CRASH_HINT = "Look on the controller for a reboot or a full memory. Supervision settles what the run left."

# Each is a Jinja expression. An earlier preheat's events have only a message.
_EVENT = "(event.event.split('.')[-1] | lower)"
_OF_OUTCOMES = {
    "subject": f"(event.payload.get('subject') or event.resource.name ~ ': ' ~ {_EVENT}.replace('_', ' '))",
    "body": "(event.payload.get('body') or event.payload.get('message') or event.event)",
    **{
        key: f"event.payload.get('{key}')"
        for key in ("cluster", "service", "node", "cause", "hint", "run_url")
    },
}


def notifications(server: Server, config: ServeFile, prefix: str) -> Iterator[Automation]:
    for number, notify in enumerate(config.notify, 1):
        block = webhook_block(server, config, number) if notify.url else notification_block(server, notify)
        receiver = f"the webhook in {notify.url.secret}" if notify.url else notify.block
        for what, trigger, fields in _triggers(server, notify):
            action = _call(fields) if notify.url else _notify(fields)
            yield {
                "name": f"{prefix}{what} to {receiver} ({number})",
                "trigger": on_each_event(trigger),
                "actions": [{**action, "block_document_id": block}],
            }
    if config.model_fields_set:
        forget_other_webhooks(server, config)


def _triggers(server: Server, notify: Notify) -> Iterator[tuple[str, dict[str, Any], dict[str, str]]]:
    if outcomes := sorted({f"preheat.{name}" for name in notify.on if name != "crashed"}):
        yield "outcomes", {"expect": outcomes, **unless_following(notify.on)}, _OF_OUTCOMES
    if "crashed" in notify.on:
        trigger = {
            "expect": ["prefect.flow-run.Crashed"],
            "within": _CRASHES_ARE_ONE_FOR_S,
            **TAGGED_RUNS,
        }
        yield "crashed runs", trigger, _of_crashes(server)


def _of_crashes(server: Server) -> dict[str, str]:
    cause = "(event.resource.get('prefect.state-message') or 'Its process ended.')"
    link = f"({json.dumps(server.run_url(''))} ~ event.resource.id.split('.')[-1])"
    hint = json.dumps(_CRASH_HINT)
    return dict.fromkeys(_OF_OUTCOMES, "none") | {
        "subject": "(event.resource.name ~ ': crashed')",
        "body": rf"({cause} ~ '\nWhat to do: ' ~ {hint} ~ '\n' ~ {link})",
        "cause": cause,
        "hint": hint,
        "run_url": link,
    }


def _notify(fields: dict[str, str]) -> dict[str, str]:
    return {"type": "send-notification", **{key: f"{{{{ {fields[key]} }}}}" for key in ("subject", "body")}}


def _call(fields: dict[str, str]) -> dict[str, str]:
    """Chat servers show `text`, in which Slack would take a log's `<!channel>` for a command."""
    text = rf"({fields['subject']} ~ '\n' ~ {fields['body']})"
    escaped = f"{text}.replace('&', '&amp;').replace('<', '&lt;').replace('>', '&gt;')"
    keys = {"text": escaped, "event": _EVENT, "time": "event.occurred.isoformat()", **fields}
    pairs = ", ".join(f"'{key}': {value}" for key, value in keys.items())
    return {"type": "call-webhook", "payload": f"{{{{ {{{pairs}}} | tojson }}}}"}
