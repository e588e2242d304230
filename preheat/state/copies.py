"""Copies of a service's state on the nodes that a run does not hold."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from concurrent.futures import Future, wait

from preheat.nodes.fleet import Fleet, attempts, in_background
from preheat.state.ledger import write_copy, write_mark
from preheat.state.records import ServiceState
from preheat.state.survey import Survey

_PATIENCE_S = 5.0


def spread(fleet: Fleet, surveyed: Survey, service: str) -> None:
    """Bring the nodes up to date that were away at the last write, or that an earlier preheat passed over."""
    state = surveyed.state(service)
    held = surveyed.copies_of(service)
    behind = [name for name, copies in held.items() if all(copy.seq < state.seq for copy in copies)]
    if state.seq and behind:
        Copies(fleet).write(state, behind)
    for mark in surveyed.marks.values():
        stored = {name: view.stored for name, view in surveyed.views.items() if view.stored}
        lacking = (name for name, each in stored.items() if mark not in (*each.marks, *each.foreign_marks))
        attempts(fleet.nodes(lacking), functools.partial(write_mark, mark=mark))


class Copies:
    """A node that the service does not use must not hold it up, so a slow one is waited for only once."""

    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._writing: dict[str, Future[None]] = {}

    def write(self, state: ServiceState, names: Iterable[str]) -> bool:
        """Whether any node took it."""
        slow = {name for name, future in self._writing.items() if not future.done()}
        begun = {
            node.name: in_background(functools.partial(write_copy, node, self._fleet.cluster.name, state))
            for node in self._fleet.nodes(names)
        }
        self._writing |= begun
        done, _ = wait([future for name, future in begun.items() if name not in slow], _PATIENCE_S)
        return any(future.exception() is None for future in done)
