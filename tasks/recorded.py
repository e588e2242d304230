"""Switching to a release that has passed before."""

from __future__ import annotations

from preheat.placement.choice import displaced
from preheat.rollout import switch
from preheat.rollout.attempts import Boot
from preheat.rollout.outcome import Ending, Outcome
from preheat.rollout.recorded import checks_for
from preheat.state.hold import Hold
from preheat.state.records import Release
from preheat.tasks.boot import benchmark, bring_up
from preheat.tasks.preflight import preflight
from preheat.tasks.run import Run
from preheat.tasks.switch import record, stop_old

_ENDINGS: dict[str, Ending] = {"deploy": "deployed", "rollback": "rolled_back", "start": "started"}


def switch_to(run: Run, hold: Hold, action: switch.Action, release: Release, replace: bool) -> Outcome:
    """With the action "deploy" it finishes one that was interrupted, so the benchmark gate still applies."""
    if not switch.adopt(hold, release, run.reporter("stop")):
        others = displaced(hold.seen, hold.service, release.plan.nodes, replace)
        preflight(run, checks_for(hold, release, others), release.plan.nodes)
        stop_old(run, hold, action, release, others)
    boot = Boot(hold, release, bounded=action == "deploy")
    warmed = bring_up(run, boot)
    if action == "deploy":
        benchmark(run, boot, hold.state().current)
    downtime = record(run, boot, _ENDINGS[action])
    return run.conclude(_ENDINGS[action], release, downtime_s=downtime, warmup=warmed.model_dump(mode="json"))
