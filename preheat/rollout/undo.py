"""The way back from a switch, by its journal."""

from __future__ import annotations

import time
from collections.abc import Sequence

from preheat.errors import Interrupted, LeaseLost, PreheatError
from preheat.nodes.fleet import attempts, together
from preheat.nodes.units import Unit
from preheat.progress import Progress, Report
from preheat.ranks.launch import launch_ranks
from preheat.ranks.takeover import start_container
from preheat.ranks.teardown import await_free_gpus, drain, retire
from preheat.spec.tuning import Boot
from preheat.state.hold import Hold
from preheat.state.records import Journal, Rejection, Release
from preheat.state.survey import all_running

_REJECTIONS_KEPT = 100


def reject(hold: Hold, target: Release, reason: str) -> None:
    """Blame the image only where it is new: under the same one, the fault lies in the recipe."""
    state, digest = hold.state(), target.image_digest
    if digest and state.current and state.current.image_digest != digest:
        why = Rejection(at=time.time(), reason=reason[:1000], fingerprint=target.plan.fingerprint)
        kept = [*state.rejected.items(), (digest, why)][-_REJECTIONS_KEPT:]
        hold.save(state.changed(rejected=dict(kept)), essential=False)


def turn_back(hold: Hold, service: str, report: Report) -> list[Release]:
    """Remove a switch's ranks and start those that it stopped. Returns the releases that now need gating."""
    state = hold.state(service)
    assert state.journal
    journal = state.journal
    old = [release for name in journal.restore if (release := hold.state(name).current)]
    hold.switching |= service == hold.service
    units = hold.units([service, *journal.restore])
    leaving = [unit for unit in units if not _was_restored(unit, old, journal)]
    retire(hold, leaving, 0, report)
    if not journal.undoing:
        hold.save(state.changed(journal=journal.model_copy(update={"undoing": True})), essential=False)
    if leaving and (old or journal.taken_over):
        await_free_gpus(hold, journal.target.plan, report)
    together(journal.taken_over, lambda container: start_container(hold.node(container.node), container))
    for release in old:
        _start_ungated(hold, release, report)
    return old


def close(
    hold: Hold, service: str, outcome: str, message: str, downtime: float | None = None, settled: bool = True
) -> None:
    """End an undone switch. The journal stays while a node is out of reach, or it is not `settled`."""
    state = hold.state(service)
    event = hold.event(outcome, state.journal.target if state.journal else None, message, downtime)
    event = event.model_copy(update={"action": state.journal.action if state.journal else None})
    hold.save(
        state.changed(event, journal=None if hold.whole and settled else state.journal), essential=False
    )


def stop_service(hold: Hold, report: Report) -> None:
    """The record changes first, so that supervision does not take a stop that is cut short for a crash."""
    state = hold.state()
    units, journal = hold.units([hold.service]), state.journal
    if state.desired == "stopped" and not (units or journal):
        report(Progress("it was not running"))
        return
    if journal:
        others = tuple(name for name in journal.restore if name != hold.service)
        journal = journal.model_copy(update={"restore": others})
    hold.save(
        state.changed(hold.event("stopped", state.current), desired="stopped", journal=journal),
        essential=False,
    )
    if state.serving and hold.seen.runs(state.serving):
        drain(hold, state.serving.plan, report)
    retire(hold, units, (state.current.plan.boot if state.current else Boot()).stop_timeout, report)
    if journal:
        turn_back(hold, hold.service, report)
        close(hold, hold.service, "failed", f"the {journal.action} was interrupted, and was undone")


def _was_restored(unit: Unit, old: Sequence[Release], journal: Journal) -> bool:
    """An old rank from before the switch may look alive and have had its SIGTERM already."""
    since = (unit.started_at or 0) > journal.began_at
    return (journal.undoing or since) and any(release.id == unit.release for release in old)


def _start_ungated(hold: Hold, release: Release, report: Report) -> None:
    """A failure here is only a warning: the gate that follows launches again, and reports it in full."""
    units = hold.units([release.plan.service])
    if all_running(release, units):
        return
    report(Progress(f"starting release {release.id} of {release.plan.service} again"))
    retire(hold, units, 0, report)
    for error in filter(
        None, attempts(release.plan.nodes, lambda name: launch_ranks(hold.node(name), release))
    ):
        _tolerate(error, report)


def _tolerate(error: PreheatError, report: Report) -> None:
    if isinstance(error, Interrupted | LeaseLost):
        raise error
    report(Progress(f"the old ranks did not start: {error}", warning=True))
