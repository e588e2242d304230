"""Finishing a removal on the nodes that were away."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable

from preheat.errors import Interrupted, PreheatError
from preheat.progress import Progress, Report
from preheat.rollout.removing import catch_up, remove_strays
from preheat.rollout.routing import Traffic, try_to_steer
from preheat.state.hold import Hold
from preheat.state.lease import NodeBusy
from preheat.state.removals import strays, unaware_nodes
from preheat.state.survey import survey
from preheat.tasks.defining import stage_task
from preheat.tasks.run import Run


@stage_task("recover")
def finish_removals(run: Run, records: Iterable[str]) -> None:
    """What fails is a warning. What another run has locked waits for the next."""
    report = run.reporter("recover")
    for record in records:
        try:
            _finish(run, record, report)
        except NodeBusy:
            pass
        except Interrupted:
            raise
        except PreheatError as error:
            report(Progress(f"{record} was removed, but something of it is left: {error}", warning=True))


def _finish(run: Run, record: str, report: Report) -> None:
    surveyed = survey(run.fleet, about=record)
    left = {unit.node for unit in strays(surveyed, record)}
    if left:
        hold = Hold(run.fleet, record, "tidy", report)
        try:
            hold.take(lambda now: [unit.node for unit in strays(now, record)])
            remove_strays(hold, report)
        finally:
            with contextlib.suppress(PreheatError):
                hold.release()
    catch_up(run.fleet, surveyed, record, left.union(unaware_nodes(surveyed, record)), report)
    if record in surveyed.removed:
        try_to_steer(run.fleet, surveyed.removed[record], Traffic.NONE, report)
