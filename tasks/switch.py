"""The start and the end of the time in which a service is down."""

from __future__ import annotations

from collections.abc import Sequence

from preheat.errors import GateFailed
from preheat.gates.health import is_serving, require_ranks
from preheat.rollout import switch, undo
from preheat.rollout.attempts import Boot, described
from preheat.state.hold import Hold
from preheat.state.records import ForeignContainer, Release
from preheat.tasks.boot import bring_up
from preheat.tasks.defining import stage_task
from preheat.tasks.run import Run


def stop_old(
    run: Run,
    hold: Hold,
    action: switch.Action,
    target: Release,
    others: Sequence[str] = (),
    foreign: Sequence[ForeignContainer] = (),
) -> None:
    @stage_task("drain and stop")
    def stop() -> None:
        with run.timed("stop") as report:
            if not switch.adopt(hold, target, report):
                switch.begin(hold, action, target, others, foreign, report)

    stop()


@stage_task("record")
def record(run: Run, boot: Boot, outcome: str) -> float | None:
    """Returns the downtime."""
    with run.timed("record"):
        try:
            require_ranks(boot.hold, boot.release)
        except GateFailed as symptom:
            raise described(symptom, boot.diagnose(symptom)) from None
        downtime = boot.downtime
        switch.commit(boot.hold, boot.release, outcome, downtime)
        return downtime


@stage_task("probe")
def still_serving(run: Run, hold: Hold) -> bool:
    """Whether the recorded release works. One that an undo has restarted is gated, if it is not up yet."""
    state = hold.state()
    if state.serving and state.journal and state.journal.undoing:
        boot = Boot(hold, state.serving, restoring=True)
        hold.switching = True
        if not switch.answers(hold, state.serving):
            bring_up(run, boot)
        undo.close(hold, hold.service, "rolled_back", "the run was interrupted", boot.downtime)
        return True
    with run.timed("probe") as report:
        return bool(state.serving and not state.journal and is_serving(hold, state.serving, report))
