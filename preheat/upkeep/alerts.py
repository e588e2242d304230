"""What an alert says, and which fault it is about. Two alerts about one fault are one too many."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from preheat.errors import NodeUnreachable, PreheatError, Refused
from preheat.state.ledger import DamagedRecord
from preheat.state.records import ServiceState
from preheat.supply.images.registry import NoImage

NodeKind = Literal["node", "disk", "memory"]
ServiceKind = Literal["down", "loop", "slow", "key", "record", "check", "watch", "update"]

_NO_IMAGE = {"denied": "registry login refused", "busy": "registry rate limit"}
_SSH_FAILURES = {"SSH authentication": "SSH key refused", "the host key": "host key not trusted"}


@dataclass(frozen=True)
class Fault:
    """Whoever finds the same trouble on a cluster names it the same."""

    kind: NodeKind | ServiceKind | Literal["registry", "gateway"]
    about: str
    """A node, a service, a registry's host, or the cluster."""
    detail: str = ""


@dataclass(frozen=True)
class Alert:
    event: str
    title: str
    cause: str
    hint: str | None = None
    fault: Fault | None = None
    """None for news that is sent every time."""
    node: str | None = None
    """Set when the trouble is this node's, and not one service's."""


class NodesDown(Refused):
    """Nodes that a service needs give no answer."""

    def __init__(self, errors: Sequence[PreheatError], message: str | None = None) -> None:
        hints = dict.fromkeys(error.hint for error in errors if error.hint)
        super().__init__(message or "; ".join(map(str, errors)), hint=" ".join(hints) or None)
        self.errors = tuple(errors)


class RegistryDown(NoImage):
    """It gives no answer about any image."""

    host = ""


class WrongKey(Refused):
    """The run does not have the API key that the engine takes."""


def alerts_for(error: PreheatError, event: str, title: str, otherwise: Fault, service: str) -> list[Alert]:
    """`title` and `otherwise` are for an error that is of no known kind."""
    cause = str(error)
    if isinstance(error, NodesDown):
        return [node_alert(each) for each in error.errors]
    if isinstance(error, NodeUnreachable) and error.node:
        return [node_alert(error)]
    if isinstance(error, RegistryDown):
        return [Alert(event, "registry unreachable", cause, error.hint, Fault("registry", error.host))]
    if isinstance(error, NoImage):
        title = _NO_IMAGE.get(error.kind, "image not found")
        return [Alert(event, title, cause, error.hint, replace(otherwise, detail=error.kind))]
    if isinstance(error, WrongKey):
        return [Alert(event, "wrong API key", cause, error.hint, Fault("key", service))]
    if isinstance(error, DamagedRecord):
        return [Alert(event, "damaged record", cause, error.hint, Fault("record", service))]
    return [Alert(event, title, cause, error.hint, otherwise)]


def node_alert(error: PreheatError) -> Alert:
    hint = error.hint or f"Check that {error.node} is on, and that its sshd and Docker answer."
    titles = (title for start, title in _SSH_FAILURES.items() if error.message.startswith(start))
    title = next(titles, "node unreachable")
    return Alert("unreachable", title, str(error), hint, Fault("node", str(error.node)), error.node)


def as_one(alerts: Sequence[Alert]) -> Alert:
    def joined(between: str, parts: Iterable[str | None]) -> str | None:
        return between.join(dict.fromkeys(filter(None, parts))) or None

    return replace(
        alerts[0],
        cause="; ".join(each.cause for each in alerts),
        hint=joined(" ", (each.hint for each in alerts)),
        node=joined(", ", (each.node for each in alerts)),
    )


def outage_of(service: str, state: ServiceState) -> Fault:
    """Once a replica has been started or stopped, its next outage is another, though no round saw it well."""
    return Fault("down", service, f"{state.service} {mended_at(state)}")


def mended_at(state: ServiceState) -> float:
    events = (each for each in state.history if each.is_success or each.outcome in ("stopped", "removed"))
    return max((each.at for each in events), default=0)
