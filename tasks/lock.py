"""Locking nodes, and settling what an interrupted run left on them."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence

from preheat.errors import PreheatError
from preheat.planning.allocation import Allocation
from preheat.planning.plan import Plan
from preheat.progress import Progress
from preheat.rollout.switch import Switch
from preheat.state.hold import Choose, Hold
from preheat.state.removals import unfinished
from preheat.state.replicas import refuse_a_replica
from preheat.state.survey import Survey
from preheat.state.trials import abandoned_searches
from preheat.tasks.defining import stage_task
from preheat.tasks.removing import finish_removals
from preheat.tasks.restoring import clear_search
from preheat.tasks.run import Run


class _LeftBehind(Exception):
    def __init__(self, searches: set[str], removals: set[str]) -> None:
        self.searches, self.removals = searches, removals


@stage_task("lock")
def lock(run: Run, hold: Hold, choose: Choose) -> None:
    with run.timed("lock") as report:
        hold.take(choose)
        report(Progress(", ".join(node.name for node in hold.nodes)))


@contextlib.contextmanager
def locked(
    run: Run, doing: str, choose: Choose, service: str | None = None, replica: str | None = None
) -> Iterator[Hold]:
    """The lease is always the service's. With `replica`, the hold is of that one's record."""
    first = Hold(run.fleet, service or run.service or "", doing, run.reporter("lock"))
    try:
        hold = first if replica in (None, first.service) else first.replica(str(replica))
        _lock_after_clearing(run, hold, choose, first.service, stopping=doing in ("stop", "remove"))
        refuse_a_replica(hold.surveyed, first.service)
        yield hold
    finally:
        with contextlib.suppress(PreheatError):
            first.release()


def _lock_after_clearing(run: Run, hold: Hold, choose: Choose, service: str, stopping: bool) -> None:
    """What a killed search or a removed service has left goes first. To find it costs no look of its own."""
    cleared: set[str] = set()

    def clear_then_choose(surveyed: Survey) -> Sequence[str] | Allocation:
        searches, removals = set(abandoned_searches(surveyed, service)), set(unfinished(surveyed))
        if (searches | removals) - cleared:
            raise _LeftBehind(searches - cleared, removals - cleared)
        return choose(surveyed)

    @stage_task("lock")
    def take() -> tuple[set[str], set[str]] | None:
        with run.timed("lock") as report:
            try:
                hold.take(clear_then_choose)
            except _LeftBehind as left:
                return left.searches, left.removals
            report(Progress(", ".join(node.name for node in hold.nodes)))
            return None

    while found := take():
        hold.release()
        searches, removals = found
        cleared |= searches | removals
        if removals:
            finish_removals(run, sorted(removals))
        for search in sorted(searches):
            clear_search(run, search, None if stopping else service)


@stage_task("recover")
def _undo(run: Run, switch: Switch, service: str) -> None:
    with run.timed("recover") as report:
        switch.undo_interrupted(service, report)


def recover(run: Run, switch: Switch, wanted: Plan | None) -> bool:
    """Undo the interrupted switches in the way of `wanted`. Returns whether the service's own was one."""
    services = switch.to_undo(wanted)
    for service in services:
        _undo(run, switch, service)
    return switch.hold.service in services
