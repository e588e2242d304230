"""What the nodes remember about a service. Every later release must be able to read these."""

from __future__ import annotations

import secrets
import time
from collections.abc import Callable
from typing import Any, Literal, Self

from pydantic import Field

from preheat.planning.pins import Pins
from preheat.planning.plan import Plan
from preheat.record import Record
from preheat.spec.loading import LoadedRecipe

FORMAT = 1
HISTORY_KEPT = 200
REJECTIONS_KEPT = 100
OWN = "own"

Action = Literal["deploy", "rollback", "start"]
KeyChange = Literal["added", "changed", "removed"]


class Release(Record):
    """A plan and all that is needed to start it again, secrets aside."""

    format: int = FORMAT
    id: str
    created_at: float
    plan: Plan
    pins: Pins
    recipe: LoadedRecipe
    node_ids: dict[str, str] = {}  # noqa: RUF012
    """By name. A node is known by its id, so the cluster file may call it something else."""
    credentials: str | None = None
    """The credentials block that it was started with."""
    replica_of: str | None = Field(default=None, exclude_if=lambda service: not service)
    """For each replica but the first: its service. All of them have the same `id`."""
    reference: str | None = Field(default=None, exclude_if=lambda release: not release)
    """The release whose answers it was compared with, or OWN. None if the quality gate never saw it."""
    accepts_drift: bool = Field(default=False, exclude_if=lambda accepts: not accepts)
    trial_of: str | None = Field(default=None, exclude_if=lambda service: not service)
    """For a tuning trial: the service that is tuned. A trial is journalled, and is never recorded."""

    @classmethod
    def of(cls, plan: Plan, pins: Pins, recipe: LoadedRecipe) -> Self:
        now = time.time()
        name = time.strftime("%Y%m%d-%H%M%S-", time.gmtime(now)) + secrets.token_hex(2)
        return cls(id=name, created_at=now, plan=plan, pins=pins, recipe=recipe)

    def with_key_hash(self, key_hash: str | None) -> Self:
        return self.model_copy(update={"plan": self.plan.with_key_hash(key_hash)})

    @property
    def launch(self) -> tuple[str, str]:
        """What its ranks' labels say. A release that is moved keeps its id, and gets another fingerprint."""
        return self.id, self.plan.fingerprint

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

    action: Action
    target: Release
    began_at: float
    restore: tuple[str, ...] = ()
    """The services whose recorded releases were stopped to make room."""
    taken_over: tuple[ForeignContainer, ...] = ()
    undoing: bool = False
    """The target's ranks are gone. Any that run now are the old release's, and have not been gated."""
    beside: bool = Field(default=False, exclude_if=lambda beside: not beside)
    """Nothing was stopped: the current release serves while the target boots."""


class Rejection(Record):
    at: float
    reason: str
    fingerprint: str | None = None
    """The plan that failed with this image. None when someone rolled back from it."""
    drifted: bool = Field(default=False, exclude_if=lambda drifted: not drifted)
    """Its only fault was to differ from the reference, which an operator may accept."""


class Outage(Record):
    """A time in which a service should serve, and does not."""

    since: float
    reason: str
    exact: bool = True
    """False when it is only known to have been down by then."""
    kind: str = "crashed"
    """Or `unreachable`, when no rank is known to have died. The history tells of it under this word."""


class Event(Record):
    at: float
    outcome: str
    by: str
    action: str | None = None
    """What was tried, when it failed. `release` is then the one that failed."""
    release: str | None = None
    image_digest: str | None = None
    downtime_s: float | None = None
    downtime_exact: bool = True
    """False when the service may have been down for longer than `downtime_s`."""
    message: str | None = None
    key_change: KeyChange | None = None
    blameless: bool = False
    """What failed was a node, and not the release."""

    @property
    def is_success(self) -> bool:
        """Its release passed every gate."""
        return not self.action and self.outcome in ("deployed", "started", "rolled_back")


class Removal(Record):
    """It stays in the record if the name is deployed again, so that copies from before it never count."""

    at: float
    by: str
    releases: tuple[str, ...] = ()
    """The ids of those that were forgotten. A node that was away may still have their ranks."""
    node_ids: tuple[str, ...] = ()
    """The machines that the service was last on."""

    def __str__(self) -> str:
        return f"removed by {self.by} at {time.strftime('%Y-%m-%d %H:%M UTC', time.gmtime(self.at))}"


class ServiceState(Record):
    format: int = FORMAT
    service: str
    seq: int = 0
    """Grows with each write. Where copies disagree, the highest is right."""
    desired: Literal["running", "stopped"] = "stopped"
    current: Release | None = None
    previous: Release | None = None
    journal: Journal | None = None
    rejected: dict[str, Rejection] = {}  # noqa: RUF012
    """By image digest."""
    history: tuple[Event, ...] = ()
    outage: Outage | None = None
    unstopped: tuple[str, ...] = ()
    """The nodes on which a stop has yet to be carried out."""
    replaced: dict[str, int] = {}  # noqa: RUF012
    """The services that the current release displaced, with the `seq` up to which that stops them."""
    outgoing: Release | None = Field(default=None, exclude_if=lambda release: not release)
    """The release that the current one booted beside, until its ranks are gone."""
    removal: Removal | None = Field(default=None, exclude_if=lambda removal: not removal)

    @property
    def is_removed(self) -> bool:
        """It was removed, and no deploy of its name has been tried since."""
        return bool(self.removal) and not (self.releases or any(event.action for event in self.history))

    @property
    def release_ids(self) -> tuple[str, ...]:
        """Of every release that it is known to have launched, oldest first."""
        forgotten = self.removal.releases if self.removal else ()
        told = (event.release for event in self.history if event.release)
        return tuple(dict.fromkeys((*forgotten, *told, *(release.id for release in self.releases))))

    @property
    def serving(self) -> Release | None:
        """The release that ought to be up."""
        return self.current if self.desired == "running" else None

    @property
    def releases(self) -> tuple[Release, ...]:
        """Every release that may have to be started again, or that may still run."""
        return tuple(filter(None, (self.current, self.previous, self.pending, self.outgoing)))

    @property
    def beside(self) -> Release | None:
        """The release that goes on serving during a switch."""
        return self.serving if self.journal and self.journal.beside else None

    @property
    def pending(self) -> Release | None:
        """The release of a switch that has begun and not ended."""
        return self.journal.target if self.journal else None

    @property
    def is_trial(self) -> bool:
        """Whether it is no service's record, but one that a search boots its trials under."""
        return bool(self.journal and self.journal.target.trial_of)

    @property
    def to_restore(self) -> tuple[str, ...]:
        """The services that such a switch has stopped."""
        return self.journal.restore if self.journal else ()

    @property
    def nodes(self) -> tuple[str, ...]:
        """Those of its current release, and of any that is pending."""
        releases = filter(None, (self.current, self.pending))
        return tuple(dict.fromkeys(node for release in releases for node in release.plan.nodes))

    def with_each_release(self, change: Callable[[Release], Release]) -> Self:
        journal = self.journal and self.journal.model_copy(update={"target": change(self.journal.target)})
        held = {"current": self.current, "previous": self.previous, "outgoing": self.outgoing}
        changed: dict[str, Any] = {name: release and change(release) for name, release in held.items()}
        return self.changed(journal=journal, **changed)

    def changed(self, event: Event | None = None, **fields: Any) -> Self:
        history = (*self.history, event)[-HISTORY_KEPT:] if event else self.history
        return self.model_copy(update={**fields, "history": history})
