"""What a service's `active` hours ask for now. Each edge is acted on once, so an operator can overrule it."""

from __future__ import annotations

import hashlib
import time
from contextlib import suppress
from datetime import datetime
from enum import StrEnum
from typing import Self

from preheat.errors import PreheatError
from preheat.nodes.fleet import Fleet
from preheat.nodes.node import Node
from preheat.planning.names import slug
from preheat.record import Record
from preheat.spec.hours import Hours
from preheat.spec.loading import LoadedRecipe
from preheat.state import ledger
from preheat.state.records import ServiceState
from preheat.state.replicas import replicas_of
from preheat.state.survey import Survey


class Staged(Record):
    """A deploy that `apply` has left for the next time that the service's hours begin."""

    recipe: LoadedRecipe
    nodes: tuple[str, ...]
    keep_image: bool
    over: str
    """What the record held then. A deploy or a removal since is the later word."""

    @property
    def digest(self) -> str:
        return deploy_digest(self.recipe, self.nodes)


class Shift(Record):
    """The last edge that was acted on. It is kept on every node, beside the service's record."""

    format: int = 1
    at: float = 0
    active: bool | None = None
    staged: Staged | None = None

    @classmethod
    def read(cls, fleet: Fleet, surveyed: Survey, service: str) -> Self:
        copies = [cls()]
        for text in ledger.read_copies(answering(fleet, surveyed), service, _file(fleet)):
            with suppress(ValueError):
                copies.append(cls.model_validate_json(text))
        newest = max(copies, key=lambda copy: copy.at)
        outdated = newest.staged and newest.staged.over != standing_of(surveyed.state(service))
        return newest.model_copy(update={"staged": None}) if outdated else newest


class Due(StrEnum):
    NOTHING = "nothing"
    NOTE = "note"
    """It is as its hours want it already, or as an operator has left it since."""
    STOP = "stop"
    START = "start"


def due(hours: Hours, now: datetime, shift: Shift, state: ServiceState, running: bool) -> Due:
    is_open, edge = hours.is_open(now), hours.last_edge(now)
    since = edge.timestamp() if edge else 0
    if shift.active == is_open and shift.at >= since:
        return Due.NOTHING
    if not is_open:
        return Due.STOP if running else Due.NOTE
    # A stop at an edge is noted after it has ended, so a later one is an operator's.
    stopped = any(each.outcome == "stopped" and each.at > max(since, shift.at) for each in state.history[-1:])
    if state.serving or stopped or (state.is_removed and not shift.staged):
        return Due.NOTE
    return Due.START


def is_running(surveyed: Survey, service: str) -> bool:
    """Whether a stop has anything to do."""
    states = map(surveyed.state, replicas_of(surveyed, service))
    return any(
        each.serving or each.pending or any(unit.running for unit in surveyed.units_of(each.service))
        for each in states
    )


def note_shift(
    fleet: Fleet, surveyed: Survey, service: str, active: bool | None, staged: Staged | None = None
) -> None:
    """Raises if no node takes it."""
    text = Shift(at=time.time(), active=active, staged=staged).model_dump_json()
    if not (nodes := answering(fleet, surveyed)):
        raise PreheatError(f"no node of {fleet.cluster.name} answers")
    ledger.write_document(nodes, service, _file(fleet), text)


def standing_of(state: ServiceState) -> str:
    return state.current.id if state.current else str(state.removal.at if state.removal else "")


def deploy_digest(loaded: LoadedRecipe, nodes: tuple[str, ...]) -> str:
    """The same from any checkout."""
    parts = (
        loaded.recipe.model_dump_json(),
        loaded.mods_digest,
        loaded.image_dir_digest,
        loaded.cases,
        nodes,
    )
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:12]


def answering(fleet: Fleet, surveyed: Survey) -> list[Node]:
    return fleet.nodes(name for name in surveyed.views if name not in surveyed.unread)


def _file(fleet: Fleet) -> str:
    """A node may be in two cluster files."""
    return f"shifts/{slug(fleet.cluster.name)}.json"
