"""Starting one record's release, or settling its interrupted run."""

from __future__ import annotations

from preheat.placement.request import Request
from preheat.planning.allocation import Allocation, allocation_of
from preheat.rollout.change import Change, moved_off
from preheat.rollout.outcome import Outcome
from preheat.rollout.placing import placed, room_for
from preheat.rollout.recovery import current_release, to_start
from preheat.rollout.switch import Switch
from preheat.state.survey import Survey
from preheat.tasks.delivery import mend_supplies
from preheat.tasks.lock import recover
from preheat.tasks.recorded import switch_to
from preheat.tasks.run import Run
from preheat.tasks.switch import still_serving


def room_to_start(run: Run, surveyed: Survey, name: str, replace: bool = False) -> Allocation:
    _, release = to_start(surveyed.known(name), surveyed.units)
    return room_for(run.fleet, surveyed, release, Request(release.recipe, name, replace=replace))


def start_record(run: Run, switch: Switch, relaunch: bool = False, replace: bool = False) -> Outcome:
    """The hold has reserved what `room_to_start` gave."""
    hold = switch.hold
    _, release = to_start(switch.state, hold.surveyed.units)
    undone = recover(run, switch, release.plan)
    moves = hold.allocation != allocation_of(release.plan)
    if (undone or not relaunch) and not moves and still_serving(run, switch):
        release = current_release(switch.state)
        mend_supplies(run, hold, release)
        return run.conclude("started" if undone else "unchanged", release)
    action, release = to_start(switch.state, hold.surveyed.units)
    target = placed(run.fleet, release, hold.allocation)
    drained = hold.surveyed.drained_among(release.plan.nodes)
    if drained and action == "start" and hold.surveyed.runs(release):
        return switch_to(run, switch, Change(action, target, vacated=tuple(drained)), replace)
    moved = moved_off(drained or release.plan.nodes) if moves else None
    return switch_to(run, switch, Change(action, target, because=moved), replace)
