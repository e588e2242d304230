"""Switching to a release that has passed before."""

from __future__ import annotations

import dataclasses

from preheat.placement.choice import displaced
from preheat.rollout.change import Change
from preheat.rollout.outcome import Outcome
from preheat.rollout.recorded import checks_for
from preheat.rollout.recovery import Step
from preheat.rollout.switch import Switch
from preheat.rollout.way_back import STOP_FIRST, WayBack
from preheat.tasks.boot import ALL_GATES, BOOT_GATES
from preheat.tasks.delivery import resupply
from preheat.tasks.preflight import preflight
from preheat.tasks.run import Run
from preheat.tasks.switch import carry_out


def switch_to(run: Run, switch: Switch, change: Change, replace: bool, force: bool = False) -> Outcome:
    """With the action "deploy" it finishes one that was interrupted, so the benchmark gate still applies."""
    hold, release = switch.hold, change.target
    if switch.step_for(release.plan) is not Step.FINISH:
        others = displaced(hold.surveyed, hold.service, release.plan.nodes, replace)
        own = [] if change.because or switch.found_broken else [hold.service]
        services = () if force else (*own, *others)
        way_back = (
            WayBack(hold, services) if change.action == "rollback" else WayBack(hold, services, STOP_FIRST)
        )
        way_back.require(supplies=False)
        preflight(run, checks_for(hold, release, others), release.plan.nodes)
        for needed in {each.id: each for each in (release, *way_back.releases)}.values():
            resupply(run, hold, needed)
        change = dataclasses.replace(change, displaced=others)
    return carry_out(run, switch, change, ALL_GATES if change.action == "deploy" else BOOT_GATES)
