"""What runs a rank on a node: a container or a process."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Protocol

from preheat.nodes.node import Node
from preheat.planning.names import slug
from preheat.planning.plan import RankSpec
from preheat.record import Record


class Unit(Record):
    """One rank's container or process, running or not."""

    id: str
    name: str
    node: str
    runtime: str
    service: str
    label: str
    release: str
    fingerprint: str
    running: bool
    exit_code: int | None = None
    oom_killed: bool = False
    pid: int | None = None
    started_at: float | None = None
    finished_at: float | None = None


class Launch(Record):
    """A rank, with whose it is."""

    rank: RankSpec
    service: str
    release: str
    fingerprint: str
    image: str | None

    @property
    def name(self) -> str:
        return f"preheat-{slug(self.service)}-{self.rank.label}"

    @property
    def labels(self) -> dict[str, str]:
        return {
            "preheat.service": self.service,
            "preheat.node": self.rank.node,
            "preheat.rank": self.rank.label,
            "preheat.release": self.release,
            "preheat.fingerprint": self.fingerprint,
        }


def identity(labels: Mapping[str, str]) -> dict[str, str]:
    """The fields of a Unit that its labels hold."""
    names = {"service": "service", "label": "rank", "release": "release", "fingerprint": "fingerprint"}
    return {field: labels.get(f"preheat.{name}", "") for field, name in names.items()}


class LogChunk(Record):
    text: str
    cursor: str | None
    """Pass it back to get only what comes after."""


class Runtime(Protocol):
    def units(self) -> list[Unit]:
        """Those that preheat started, and no others."""

    def start(self, launch: Launch, secret_env: Mapping[str, str]) -> None: ...

    def stop(self, unit: Unit, grace: float) -> None:
        """SIGTERM, then SIGKILL after `grace` seconds. Its log stays."""

    def remove(self, unit: Unit) -> None: ...

    def log(self, unit: Unit, *, tail: int, after: str | None = None) -> LogChunk:
        """Up to `tail` lines from the end, with secrets scrubbed."""


def runtime_of(node: Node, kind: str) -> Runtime:
    if kind == "process":
        from preheat.nodes.process_runtime import ProcessRuntime

        return ProcessRuntime(node)
    from preheat.nodes.docker_runtime import DockerRuntime

    return DockerRuntime(node)
