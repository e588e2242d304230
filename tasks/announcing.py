"""The events that runs send, which notifications pass on."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from typing import Any

from prefect.context import FlowRunContext
from prefect.events import emit_event
from prefect.runtime import flow_run

from preheat.errors import PreheatError
from preheat.planning.names import event_resource
from preheat.rollout.outcome import Outcome
from preheat.server.attach import current_server
from preheat.server.automations import named_as_following
from preheat.tasks.reporting.summary import Account
from preheat.upkeep.alerts import Alert

_TOO_LARGE_FOR_AN_EVENT = {"warmup", "quality", "benchmark", "warnings", "removed"}
_TROUBLE = ("failed", "refused", "rolled_back")
_PATIENCE_S = 5

_held: ContextVar[list[Outcome] | None] = ContextVar("held", default=None)
_of_subflows: dict[str, list[str]] = {}
"""By a run's id, the trouble that its subflows have announced."""


@contextlib.contextmanager
def holding_trouble() -> Iterator[list[Outcome]]:
    """The subflows inside announce no trouble. Their caller must, as it knows which fault that is part of."""
    held: list[Outcome] = []
    token = _held.set(held)
    try:
        yield held
    finally:
        _held.reset(token)


def announce_outcome(outcome: Outcome, after: Sequence[str] = (), found: str | None = None) -> None:
    """`after` are the events already sent about its fault. `found` is why a round started the run."""
    if outcome.outcome in _TROUBLE and (held := _held.get()) is not None:
        held.append(outcome)
        return
    if outcome.outcome in _TROUBLE and not after:
        after = _told_by_subflows(outcome.outcome)
    failures = [each for each in (outcome.error, outcome.restore_error) if each]
    fields = outcome.model_dump(mode="json", include=Outcome.model_fields.keys() - _TOO_LARGE_FOR_AN_EVENT)
    fields |= {
        "message": outcome.sentence,
        "cause": "; and then: ".join(map(str, filter(None, [found, *failures]))) or None,
        "hint": " ".join(dict.fromkeys(each.hint for each in failures if each.hint)) or None,
        "node": outcome.error.node if outcome.error else None,
    }
    more = None if outcome.error or (outcome.message or "") in outcome.sentence else outcome.message
    lines = [outcome.sentence, more, found and f"Supervision had found that {found}", Account(outcome).effect]
    text = "\n".join(filter(None, lines))
    _emit(outcome.outcome, outcome.outcome.replace("_", " "), None, text, fields, after)


def announce(alert: Alert, cluster: str | None, service: str | None, after: Sequence[str] = ()) -> None:
    """For what is not a run's outcome. Its text must have been scrubbed of secrets."""
    server = current_server()
    fields = {
        "message": f"{_name(cluster, service)}: {'. '.join(filter(None, [alert.cause, alert.hint]))}",
        "cluster": cluster,
        "service": service,
        "node": alert.node,
        "cause": alert.cause,
        "hint": alert.hint,
        "run_url": server.run_url(flow_run.id) if server and flow_run.id else None,
    }
    _emit(alert.event, alert.title, alert.node, alert.cause, fields, after)


def _emit(
    event: str, title: str, node: str | None, text: str, fields: dict[str, Any], after: Sequence[str]
) -> None:
    cluster, service, hint = fields["cluster"], fields["service"], fields["hint"]
    emit_event(
        f"preheat.{event}",
        resource={
            "prefect.resource.id": event_resource(*filter(None, (cluster, service))),
            "prefect.resource.name": named_as_following(_name(cluster, service), after),
            **({"preheat.service": service} if service else {}),
        },
        payload={
            **fields,
            "subject": f"{_name(cluster, node or service)}: {title}",
            "body": "\n".join(filter(None, [text, hint and f"What to do: {hint}", fields["run_url"]])),
        },
    )


def _told_by_subflows(event: str) -> list[str]:
    """An `apply` fails because a service's subflow did, which has said so already."""
    context = FlowRunContext.get()
    if not (context and context.flow_run):
        return []
    if (task := context.flow_run.parent_task_run_id) and (server := current_server()):
        # Prefect's own way to a run's parent waits for a server that is away.
        with contextlib.suppress(PreheatError):
            parent = server.request("GET", f"/task_runs/{task}", timeout_s=_PATIENCE_S) or {}
            _of_subflows.setdefault(str(parent.get("flow_run_id")), []).append(event)
    return _of_subflows.pop(str(context.flow_run.id), [])


def _name(cluster: str | None, subject: str | None) -> str:
    return " on ".join(filter(None, (subject, cluster))) or "preheat"
