"""Switching to a release that has passed before."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Sequence

from preheat.errors import NodeUnreachable
from preheat.gates.protocol import Gate
from preheat.placement.request import Request
from preheat.planning.allocation import allocation_of
from preheat.preflight.checklist import Preflight
from preheat.rollout.admission import refuse_taken_names
from preheat.rollout.change import Change
from preheat.rollout.claim import displace_for
from preheat.rollout.outcome import Outcome
from preheat.rollout.placing import placed
from preheat.rollout.recorded import checks_for
from preheat.rollout.recovery import Step
from preheat.rollout.routing import backends_of
from preheat.rollout.switch import Switch
from preheat.rollout.way_back import STOP_FIRST, WayBack
from preheat.tasks.boot import ALL_GATES, BOOT_GATES
from preheat.tasks.delivery import resupply
from preheat.tasks.room import Room
from preheat.tasks.run import Run
from preheat.tasks.switch import carry_out


def switch_to(
    run: Run,
    switch: Switch,
    change: Change,
    replace: bool,
    force: bool = False,
    gates: Sequence[Gate] = ALL_GATES,
    among: tuple[str, ...] | None = None,
) -> Outcome:
    """Only the action "deploy" has all the `gates`: it is one that was interrupted, or another replica's."""
    hold, release = switch.hold, change.target
    if switch.step_for(release.plan) is not Step.FINISH:
        request = Request(release.recipe, hold.service, replace=replace, among=among)
        broken = bool(change.because or switch.found_broken)
        overlap = not broken and _may_overlap(run, hold.service)
        room = Room(run, hold, request, allocation_of(release.plan), overlap=overlap)

        def prepare() -> tuple[tuple[Change, WayBack], Preflight]:
            target = placed(run.fleet, release, room.allocation)
            others = displace_for(hold, target.plan, replace)
            if not target.replica_of:
                refuse_taken_names(
                    run.fleet.cluster, hold.surveyed, target.plan, target.recipe.recipe, others
                )
            services = () if force else (*([] if broken else [hold.service]), *others)
            way_back = (
                WayBack(hold, services)
                if change.action == "rollback"
                else WayBack(hold, services, STOP_FIRST)
            )
            way_back.require(supplies=False)
            settled = dataclasses.replace(change, target=target, displaced=others, beside=room.beside)
            return (settled, way_back), checks_for(hold, target, others, room.beside)

        change, way_back = room.checked(prepare)
        for needed in {each.launch: each for each in (change.target, *way_back.releases)}.values():
            resupply(run, hold, needed)
    return carry_out(run, switch, change, gates if change.action == "deploy" else BOOT_GATES)


def _may_overlap(run: Run, name: str) -> bool:
    """Only a deploy starts the gateway. While none runs, a release must keep the address that it has."""
    with contextlib.suppress(NodeUnreachable):
        return not run.fleet.cluster.gateway or bool(backends_of(run.fleet, name))
    return False
