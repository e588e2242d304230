"""Locking nodes, and settling what an interrupted run left on them."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from preheat.errors import PreheatError
from preheat.planning.plan import Plan
from preheat.progress import Progress
from preheat.rollout.switch import Switch
from preheat.state.hold import Choose, Hold
from preheat.state.replicas import refuse_a_replica
from preheat.tasks.defining import stage_task
from preheat.tasks.run import Run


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
        lock(run, hold, choose)
        refuse_a_replica(hold.surveyed, first.service)
        yield hold
    finally:
        with contextlib.suppress(PreheatError):
            first.release()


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
