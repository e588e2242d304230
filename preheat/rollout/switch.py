"""The journalled change from what serves now to another release."""

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import Literal

from preheat.errors import Interrupted, LeaseLost, PreheatError
from preheat.nodes.fleet import together
from preheat.planning.plan import Plan
from preheat.progress import Progress, Report
from preheat.ranks.takeover import stop_container
from preheat.ranks.teardown import await_free_gpus, drain, retire
from preheat.spec.sources import LoadedRecipe
from preheat.state import ledger
from preheat.state.hold import Hold
from preheat.state.probe import probe
from preheat.state.records import ForeignContainer, Journal, Rejection, Release

Action = Literal["deploy", "rollback", "start"]
_PROBE_TIMEOUT = 20.0


def resumable(hold: Hold, fingerprint: str) -> Release | None:
    """The release of an interrupted switch, if it is the one wanted and all its ranks are still up."""
    journal = hold.state().journal
    if not journal or journal.undoing or journal.target.plan.fingerprint != fingerprint:
        return None
    return journal.target if hold.seen.runs(journal.target) else None


def answers(hold: Hold, release: Release) -> bool:
    """Whether it is up already. A rank that is still booting refuses the connection at once."""
    try:
        api_node = hold.fleet.node(release.plan.api.node)
        return hold.seen.runs(release) and probe(api_node, release.plan, _PROBE_TIMEOUT).ok
    except (Interrupted, LeaseLost):
        raise
    except PreheatError:
        return False


def adopt(hold: Hold, target: Release, report: Report) -> bool:
    """Take over an interrupted switch to the same fingerprint, if there is one whose ranks are all up."""
    if not resumable(hold, target.plan.fingerprint):
        return False
    report(Progress("finishing an interrupted run, whose ranks are all up", warning=True))
    hold.outage_known = not answers(hold, target)
    hold.switching = True
    return True


def begin(
    hold: Hold,
    action: Action,
    target: Release,
    others: Sequence[str],
    foreign: Sequence[ForeignContainer],
    report: Report,
) -> None:
    """Stop all that is in the target's way. From the journal's write on, any later run can undo it."""
    state, services = hold.state(), [hold.service, *others]
    old = [release for name in services if (release := hold.state(name).serving)]
    # Requests that are stuck in a broken service would never finish.
    working = [each for each in old if hold.seen.runs(each) and each.id not in hold.broken]
    together(working, lambda release: drain(hold, release.plan, report))
    still_down = state.journal and not any(answers(hold, each) for each in [*old, state.journal.target])
    journal = Journal(
        action=action,
        target=target,
        began_at=state.journal.began_at if state.journal and still_down else time.time(),
        restore=tuple(release.plan.service for release in old if release.id != target.id),
        taken_over=tuple(foreign),
    )
    units = hold.units(services)
    for name in target.plan.nodes:
        hold.node(name)
    try:
        hold.save(state.changed(journal=journal))
    except PreheatError:
        # Nothing has been stopped, so there is nothing to undo.
        hold.seen.states[hold.service] = state
        raise
    hold.switching = True
    grace = max(release.plan.boot.stop_timeout for release in old or [target])
    report(Progress("stopping the old ranks" if units or foreign else "nothing was running"))
    together(foreign, lambda container: stop_container(hold.node(container.node), container, grace))
    retire(hold, units, grace, report)
    if units or foreign:
        await_free_gpus(hold, target.plan, report)


def commit(hold: Hold, release: Release, outcome: str, downtime: float | None) -> None:
    """Record a release that has passed every gate."""
    state = hold.state()
    assert state.journal
    for other in (name for name in state.journal.restore if name != hold.service):
        event = hold.event("stopped", hold.state(other).current, f"replaced by {hold.service}")
        hold.save(hold.state(other).changed(event, desired="stopped", journal=None))
    old = state.current
    same = old is not None and old.plan.fingerprint == release.plan.fingerprint
    rejected = {digest: why for digest, why in state.rejected.items() if digest != release.image_digest}
    if state.journal.action == "rollback" and old and old.image_digest not in (None, release.image_digest):
        rejected[str(old.image_digest)] = Rejection(at=time.time(), reason="it was rolled back from")
    ledger.archive(hold.nodes, release)
    hold.save(
        state.changed(
            hold.event(outcome, release, downtime=downtime),
            desired="running",
            current=release,
            previous=state.previous if same else old,
            journal=None,
            rejected=rejected,
        )
    )


def retune(hold: Hold, plan: Plan, recipe: LoadedRecipe) -> Release:
    """Keep the settings that relaunch nothing, such as deadlines, with the release that serves."""
    state = hold.state()
    assert state.current
    release = state.current.model_copy(update={"plan": plan, "recipe": recipe})
    if release.model_dump_json() != state.current.model_dump_json():
        hold.save(state.changed(current=release))
    return release
