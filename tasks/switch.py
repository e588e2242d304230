"""The one path that changes what serves: launch, gate, record and route, with a stop first or last."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, cast

from preheat.gates.protocol import Gate
from preheat.progress import Progress
from preheat.rollout.admission import refuse_names_taken_since
from preheat.rollout.attempts import BootAttempts
from preheat.rollout.change import Change
from preheat.rollout.outcome import Ending, Outcome
from preheat.rollout.routing import route, tolerating
from preheat.rollout.stopping import clear_leftovers
from preheat.rollout.switch import Switch
from preheat.state.archive import spread_archive
from preheat.state.hold import Hold
from preheat.state.records import Event, Release
from preheat.supply.kept_folders import keep_folders
from preheat.tasks.boot import bring_up
from preheat.tasks.defining import stage_task
from preheat.tasks.delivery import resupply
from preheat.tasks.gateway import require_reach
from preheat.tasks.lock import locked
from preheat.tasks.preload import preload_weights
from preheat.tasks.run import Run


def carry_out(run: Run, switch: Switch, change: Change, gates: Sequence[Gate]) -> Outcome:
    run.aim_at(change.target)
    boot = stop_old(run, switch, change)
    results = bring_up(run, boot, gates)
    if change.action == "deploy" or change.vacated or switch.state.beside:
        require_reach(run, boot.plan)
    refuse_names_taken_since(switch.hold)
    changed, overlapped = [switch.hold.service, *switch.state.to_restore], bool(switch.state.beside)
    event = record(run, switch, boot)
    for name in changed:
        if name != switch.hold.service:
            run.reporter("record")(Progress(f"{name} was stopped to make room", warning=True))
    if overlapped or run.fleet.cluster.gateway:
        hand_over(run, switch, changed)
    keep_for_later(run, switch.hold, boot.release)
    told = event.model_dump(include={"downtime_s", "downtime_exact", "key_change"}) | {
        "overlapped": overlapped
    }
    return run.conclude(cast(Ending, event.outcome), boot.release, **told, **results)


def try_out(run: Run, switch: Switch, change: Change, gates: Sequence[Gate]) -> dict[str, Any]:
    """For a trial, the path ends before the record and the route. Returns what each gate found."""
    boot = stop_old(run, switch, change)
    try:
        return bring_up(run, boot, gates)
    finally:
        switch.end_trial(run.reporter("stop"))


def stop_old(run: Run, switch: Switch, change: Change) -> BootAttempts:
    preload_weights(run, switch, change)

    # Prefect would walk the whole of a release that it was given as a parameter.
    @stage_task("journal" if change.beside else "drain and stop")
    def stop() -> BootAttempts:
        with run.timed("journal" if change.beside else "stop") as report:
            return switch.begin(change, report)

    return stop()


@stage_task("record")
def record(run: Run, switch: Switch, boot: BootAttempts) -> Event:
    with run.timed("record"):
        return switch.commit(boot)


def keep_for_later(run: Run, hold: Hold, release: Release) -> None:
    """What `rollback --to` may need one day. It comes last, as no client should wait for it."""

    def keep() -> None:
        if not release.replica_of:
            keep_folders(hold.nodes, release)
            spread_archive(hold.nodes, hold.service)

    tolerating(keep, "the archive of releases is incomplete", run.reporter("record"))


def hand_over(run: Run, switch: Switch, changed: Sequence[str]) -> None:
    """The new release is recorded, so whatever fails here is left to supervision or the next run."""

    @stage_task("route")
    def steer() -> None:
        with run.timed("route") as report:
            route(switch.hold, changed, report)

    @stage_task("drain and stop")
    def stop() -> None:
        with run.timed("stop") as report:
            tolerating(lambda: switch.hand_over(report), "the old ranks could not be stopped", report)

    if run.fleet.cluster.gateway:
        steer()
    if switch.state.outgoing:
        stop()


@stage_task("probe")
def still_serving(run: Run, switch: Switch) -> bool:
    """Whether the recorded release works. One that an undo has restarted is gated, if it is not up yet."""
    if release := switch.restoring:
        boot = switch.regate(release)
        if not switch.answers(release):
            resupply(run, switch.hold, release)
            bring_up(run, boot)
        switch.restored([boot], "the run was interrupted")
        route(switch.hold, [switch.hold.service], run.reporter("route"))
        return True
    with run.timed("probe") as report:
        if serving := switch.check(report):
            route(switch.hold, [switch.hold.service], report)
            clear_leftovers(switch, report)
        return serving


def tidy(run: Run, service: str, replica: str | None = None) -> str:
    """Remove the ranks that a service has left behind. Returns what was done, in words."""
    with locked(run, "tidy", lambda _: (), service, replica) as hold, run.timed("tidy") as report:
        before = len(run.warnings)
        clear_leftovers(Switch(hold), report)
    return "; ".join(run.warnings[before:]) or "no rank is left"
