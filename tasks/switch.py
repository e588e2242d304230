"""The one path that changes what serves: stop, launch, gate and record."""

from __future__ import annotations

from collections.abc import Sequence
from typing import cast

from preheat.gates.protocol import Gate
from preheat.rollout.attempts import BootAttempts
from preheat.rollout.change import Change
from preheat.rollout.outcome import Ending, Outcome
from preheat.rollout.stopping import clear_leftovers
from preheat.rollout.switch import Switch
from preheat.state.records import Event
from preheat.tasks.boot import bring_up
from preheat.tasks.defining import stage_task
from preheat.tasks.delivery import resupply
from preheat.tasks.lock import locked
from preheat.tasks.run import Run


def carry_out(run: Run, switch: Switch, change: Change, gates: Sequence[Gate]) -> Outcome:
    boot = stop_old(run, switch, change)
    results = bring_up(run, boot, gates)
    event = record(run, switch, boot)
    told = event.model_dump(include={"downtime_s", "downtime_exact", "key_change"})
    return run.conclude(cast(Ending, event.outcome), boot.release, **told, **results)


def stop_old(run: Run, switch: Switch, change: Change) -> BootAttempts:
    # Prefect would walk the whole of a release that it was given as a parameter.
    @stage_task("drain and stop")
    def stop() -> BootAttempts:
        with run.timed("stop") as report:
            return switch.begin(change, report)

    return stop()


@stage_task("record")
def record(run: Run, switch: Switch, boot: BootAttempts) -> Event:
    with run.timed("record"):
        return switch.commit(boot)


@stage_task("probe")
def still_serving(run: Run, switch: Switch) -> bool:
    """Whether the recorded release works. One that an undo has restarted is gated, if it is not up yet."""
    if release := switch.restoring:
        boot = switch.regate(release)
        if not switch.answers(release):
            resupply(run, switch.hold, release)
            bring_up(run, boot)
        switch.restored([boot], "the run was interrupted")
        return True
    with run.timed("probe") as report:
        if serving := switch.check(report):
            clear_leftovers(switch, report)
        return serving


def tidy(run: Run, service: str) -> str:
    """Remove the ranks that a service has left behind. Returns what was done, in words."""
    with locked(run, "tidy", lambda _: (), service) as hold, run.timed("tidy") as report:
        before = len(run.warnings)
        clear_leftovers(Switch(hold), report)
    return "; ".join(run.warnings[before:]) or "no rank is left"
