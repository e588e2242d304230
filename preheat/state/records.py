"""What the nodes remember about a service. Every later release must be able to read these."""

from __future__ import annotations

import secrets
import time
from typing import Any, Literal, Self

from preheat.planning.pins import Pins
from preheat.planning.plan import Plan
from preheat.record import Record
from preheat.spec.sources import LoadedRecipe

FORMAT = 1
_HISTORY_KEPT = 200


class Release(Record):
    """A plan and all that is needed to start it again, secrets aside."""

    format: int = FORMAT
    id: str
    created_at: float
    plan: Plan
    pins: Pins
    recipe: LoadedRecipe

    @classmethod
    def of(cls, plan: Plan, pins: Pins, recipe: LoadedRecipe) -> Self:
        now = time.time()
        name = time.strftime("%Y%m%d-%H%M%S-", time.gmtime(now)) + secrets.token_hex(2)
        return cls(id=name, created_at=now, plan=plan, pins=pins, recipe=recipe)

    @property
    def image_digest(self) -> str | None:
        return self.pins.image.digest if self.pins.image else None


class ForeignContainer(Record):
    """A container that another launcher started."""

    node: str
    id: str
    name: str
    pid: int | None = None
    restart_policy: dict[str, Any]


class Journal(Record):
    """A switch in flight. It is written before the first rank is stopped, and says how to go back."""

    action: Literal["deploy", "rollback", "start"]
    target: Release
    began_at: float
    restore: tuple[str, ...] = ()
    """The services whose recorded releases were stopped to make room."""
    taken_over: tuple[ForeignContainer, ...] = ()
    undoing: bool = False
    """The target's ranks are gone. Any that run now are the old release's, and have not been gated."""


class Rejection(Record):
    at: float
    reason: str
    fingerprint: str | None = None
    """The plan that failed with this image. None when someone rolled back from it."""


class Event(Record):
    at: float
    outcome: str
    by: str
    action: str | None = None
    """What was tried, when it failed. `release` is then the one that failed."""
    release: str | None = None
    image_digest: str | None = None
    downtime_s: float | None = None
    message: str | None = None


class ServiceState(Record):
    format: int = FORMAT
    service: str
    seq: int = 0
    """Grows with each write. Where nodes disagree, the highest is right."""
    desired: Literal["running", "stopped"] = "stopped"
    current: Release | None = None
    previous: Release | None = None
    journal: Journal | None = None
    rejected: dict[str, Rejection] = {}  # noqa: RUF012
    """By image digest."""
    history: tuple[Event, ...] = ()

    @property
    def serving(self) -> Release | None:
        """The release that ought to be up."""
        return self.current if self.desired == "running" else None

    @property
    def releases(self) -> tuple[Release, ...]:
        """Every release that may have to be started again."""
        target = self.journal.target if self.journal else None
        return tuple(release for release in (self.current, self.previous, target) if release)

    def changed(self, event: Event | None = None, **fields: Any) -> Self:
        history = (*self.history, event)[-_HISTORY_KEPT:] if event else self.history
        return self.model_copy(update={**fields, "history": history})
