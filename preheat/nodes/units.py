"""A rank as a runtime knows it: a container or a process, with labels that say whose it is."""

from __future__ import annotations

from collections.abc import Mapping

from preheat.agent.store.records import NODE_ID
from preheat.planning.names import slug
from preheat.planning.plan import Plan, RankSpec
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

    def is_of(self, plan: Plan) -> bool:
        return (self.service, self.fingerprint) == (plan.service, plan.fingerprint)


class UnitSpec(Record):
    """A rank, with whose it is."""

    rank: RankSpec
    service: str
    release: str
    fingerprint: str
    image: str | None
    node_id: str | None = None
    shares_node: bool = False
    """Another release of its service may run beside it, so its name must differ from that one's."""

    @property
    def name(self) -> str:
        apart = f"-{self.fingerprint[:6]}" if self.shares_node else ""
        return f"preheat-{slug(self.service)}-{self.rank.label}{apart}"

    @property
    def labels(self) -> dict[str, str]:
        return {
            "preheat.service": self.service,
            "preheat.node": self.rank.node,
            "preheat.rank": self.rank.label,
            "preheat.release": self.release,
            "preheat.fingerprint": self.fingerprint,
            **({NODE_ID: self.node_id} if self.node_id else {}),
        }


def identity(labels: Mapping[str, str]) -> dict[str, str]:
    """The fields of a Unit that its labels hold."""
    names = {"service": "service", "label": "rank", "release": "release", "fingerprint": "fingerprint"}
    return {field: labels.get(f"preheat.{name}", "") for field, name in names.items()}


class LogChunk(Record):
    text: str
    cursor: str | None
    """Pass it back to get only what comes after."""
