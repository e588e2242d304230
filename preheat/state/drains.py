"""Which nodes are drained. Every node holds each mark, so a node that is switched off stays drained."""

from __future__ import annotations

import time
from collections.abc import Iterable, Mapping

from preheat.record import Record
from preheat.state.renames import Machines


class DrainMark(Record):
    """The last `node drain` or `node resume` of one node."""

    node: str
    node_id: str | None = None
    """None if it was off, and no record knew its id."""
    cluster: str
    drained: bool
    seq: int
    """Where marks disagree, the highest is right."""
    at: float
    by: str

    def __str__(self) -> str:
        since = time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(self.at))
        return f"{'drained' if self.drained else 'resumed'} by {self.by} at {since}"


def latest_marks(
    own: Iterable[DrainMark], foreign: Iterable[DrainMark], machines: Machines, names: Iterable[str]
) -> Mapping[str, DrainMark]:
    """By the nodes' present names. A node that comes back from repair with a new id is known by its name.

    A name in a `foreign` mark, which another cluster file made, counts only where no id can be compared.
    """

    def stranger(mark: DrainMark) -> str | None:
        return mark.node if mark.node in machines.silent or not mark.node_id else None

    named = [(machines.with_id(mark.node_id) or mark.node, mark) for mark in own]
    named += [(name, mark) for mark in foreign if (name := machines.with_id(mark.node_id) or stranger(mark))]
    latest = dict(sorted(named, key=lambda pair: pair[1].seq))
    return {name: latest[name] for name in names if name in latest}
