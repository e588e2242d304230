"""Locking nodes, and settling what an interrupted run left on them."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence

from preheat.errors import PreheatError
from preheat.progress import Progress
from preheat.rollout import switch, undo
from preheat.state.hold import Hold
from preheat.state.survey import Survey
from preheat.tasks.defining import stage_task
from preheat.tasks.run import Run


@stage_task("lock")
def lock(run: Run, hold: Hold, choose: Callable[[Survey], Sequence[str]]) -> None:
    with run.timed("lock") as report:
        hold.take(choose)
        report(Progress(", ".join(node.name for node in hold.nodes)))


@contextlib.contextmanager
def locked(run: Run, doing: str, choose: Callable[[Survey], Sequence[str]]) -> Iterator[Hold]:
    hold = Hold(run.fleet, run.service or "", doing, run.reporter("lock"))
    try:
        lock(run, hold, choose)
        yield hold
    finally:
        with contextlib.suppress(PreheatError):
            hold.release()


@stage_task("recover")
def _undo(run: Run, hold: Hold, service: str) -> None:
    with run.timed("recover") as report:
        journal = hold.state(service).journal
        assert journal
        report(Progress(f"undoing an interrupted {journal.action} of {service}", warning=True))
        undo.turn_back(hold, service, report)
        if service not in journal.restore:
            undo.close(hold, service, "failed", f"the {journal.action} was interrupted, and was undone")
        hold.look_again()


def recover(run: Run, hold: Hold, heading_for: str | None = None) -> None:
    """Undo the interrupted switches on the nodes, unless a run to this fingerprint can do better.

    The old ranks are started and not waited for, so they boot while this run does its slow work.
    """
    for service in hold.neighbours():
        if hold.state(service).journal and not (service == hold.service and _can_stay(hold, heading_for)):
            _undo(run, hold, service)


def _can_stay(hold: Hold, heading_for: str | None) -> bool:
    """Its ranks are the ones wanted, or they answer clients and can do so until this run stops them."""
    state = hold.state()
    if not (state.journal and heading_for):
        return False
    if switch.resumable(hold, heading_for):
        return True
    alone = not state.journal.taken_over and set(state.journal.restore) <= {hold.service}
    going_back = state.current is not None and state.current.plan.fingerprint == heading_for
    return (
        alone and not going_back and not state.journal.undoing and switch.answers(hold, state.journal.target)
    )
