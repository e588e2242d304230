"""The file of `preheat serve` and `preheat apply`: the services that should run, and their schedules."""

from __future__ import annotations

import re
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from preheat.spec.hours import Hours
from preheat.spec.metrics import Metrics
from preheat.spec.notify import Notice as Notice
from preheat.spec.notify import Notify as Notify
from preheat.spec.recipe import Recipe
from preheat.spec.service_overrides import Settings, Variables
from preheat.spec.table import Table
from preheat.spec.values import Address, Count, Line, Port, Seconds
from preheat.spec.window import Window, time_zone

_SHORTEST_PERIOD_S = 5
_LONGEST_PERIOD_S = 366 * 86400


def _period(default_s: float) -> BeforeValidator:
    return BeforeValidator(lambda given: (default_s if given else 0) if isinstance(given, bool) else given)


def _sensible(seconds: float) -> float:
    if seconds and not _SHORTEST_PERIOD_S <= seconds <= _LONGEST_PERIOD_S:
        raise ValueError(f"should be from {_SHORTEST_PERIOD_S} s to a year, or false")
    return seconds


def _window(text: str) -> str:
    Window.parse(text)
    return text


def _joined(given: object) -> object:
    return "; ".join(map(str, given)) if isinstance(given, list | tuple) else given


def _hours(text: str) -> str:
    Hours.parse(text)
    return text


def _zone(name: str) -> str:
    return time_zone(name).key


def _plain_name(text: str) -> str:
    if not re.fullmatch(r"[a-z0-9][a-z0-9-]*", text):
        raise ValueError(f"{text!r} should have only lowercase letters, digits and dashes")
    return text


Period = Annotated[Seconds, AfterValidator(_sensible)]


class Service(Table):
    """One service that should run."""

    recipe: Line
    """A file, a folder, a catalogue name or `SOURCE/NAME`. A relative path starts at the serve file."""
    cluster: Line
    """A file, which is stored as a block; a block's name; or `local`."""
    name: Line | None = None
    """By default the recipe's folder or file stem."""
    nodes: Annotated[tuple[Line, ...], Field(min_length=1)] | None = None
    """Where it is first deployed, and where `apply` keeps it. By default wherever there is room."""
    set: Settings = ()
    """Recipe keys and engine flags to override, as `--set` does."""
    env: Variables = Field(default_factory=dict)
    """Variables for every rank: text, or `{ secret = "NAME" }`."""
    image: Line | None = None
    """An image to use in place of the recipe's."""
    active: Annotated[Line, BeforeValidator(_joined), AfterValidator(_hours)] | None = None
    """When it runs: `Mon-Fri 08:00-20:00`, or a list of such windows. By default always."""
    credentials: Line | None = None
    """A credentials block. By default the one that has the cluster's name."""
    watch: Annotated[Period, _period(300)] = 0
    """How often to look for a new digest of the image's tag. `true` is 5 minutes."""
    window: Annotated[Line, AfterValidator(_window)] | None = None
    """When a new digest may restart it: `02:00-05:00` or `Sat,Sun 22:00-04:00`. By default at any time."""
    supervise: Annotated[Period, _period(60)] = 60
    """How often to send it a real request, or `false` for no healing. A dead rank is noticed at once."""
    benchmark: Line | None = None
    """A cron schedule for benchmarks."""
    eval: Line | None = None
    """A cron schedule for checking its answers. A breach sends `failed`."""
    prefetch: Line | None = None
    """A cron schedule for prefetching the recipe's weights and image."""
    prune: Line | None = None
    """A cron schedule for pruning its cluster."""

    @model_validator(mode="before")
    @classmethod
    def _refuse_bare_overrides(cls, given: object) -> object:
        own = {*cls.model_fields, *ServeFile.model_fields}
        for key in given if isinstance(given, dict) else ():
            if key.replace("-", "_") not in own and (key in Recipe.model_fields or "-" in key):
                raise ValueError(f"{key} is for the recipe or its engine; write set = {{ {key} = ... }}")
        return given


class Webhook(Table):
    """The receiver of registry notifications. It runs only when the file has this table."""

    host: Address = "127.0.0.1"
    """The address to listen on."""
    port: Port = 4210
    """The port to listen on."""


class ServeFile(Table):
    """What `preheat serve` keeps running."""

    name: Annotated[Line, AfterValidator(_plain_name)] = "default"
    """Tells apart the files that share a Prefect server or a cluster. Each changes only what it made."""
    timezone: Annotated[Line, AfterValidator(_zone)] = "UTC"
    """For windows and cron schedules."""
    work_pool: Line | None = None
    """Leave the runs to this pool's workers."""
    max_runs: Count = 16
    """How many runs this process executes at once. By default at least four more than it has services."""
    clusters: tuple[Line, ...] = ()
    """Clusters on which `apply` looks for services that the file has dropped, besides those that it knows."""
    webhook: Webhook | None = None
    metrics: Metrics | None = None
    notify: tuple[Notify, ...] = ()
    services: tuple[Service, ...] = ()

    @model_validator(mode="before")
    @classmethod
    def _refuse_other_files(cls, given: object) -> object:
        keys = given.keys() if isinstance(given, dict) and "services" not in given else ()
        if kind := "a recipe" if "model" in keys else "a cluster file" if "hardware" in keys else None:
            raise ValueError(f"this is {kind}; a serve file names it in a [[services]] table")
        return given

    @property
    def run_limit(self) -> int:
        """A boot keeps its run for a long time, and must leave room for the others' supervision."""
        given = "max_runs" in self.model_fields_set
        return self.max_runs if given else max(self.max_runs, len(self.services) + 4)
