"""What a service's `active` hours ask for now. Each edge is acted on once, so an operator can overrule it."""

from __future__ import annotations

from datetime import datetime
from enum import StrEnum

from preheat.spec.hours import Hours
from preheat.state.records import ServiceState
from preheat.state.replicas import replicas_of
from preheat.state.shifts import Shift
from preheat.state.survey import Survey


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
