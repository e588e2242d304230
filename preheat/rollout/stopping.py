"""Stopping a service, and removing ranks that it no longer wants."""

from __future__ import annotations

from collections.abc import Sequence

from preheat.errors import Interrupted, LeaseLost, PreheatError
from preheat.nodes.units import Unit
from preheat.progress import Progress, Report
from preheat.ranks.teardown import retire
from preheat.rollout.draining import Draining
from preheat.rollout.journal import event
from preheat.rollout.routing import Traffic, try_to_steer
from preheat.rollout.switch import Switch
from preheat.spec.tuning import Boot
from preheat.state.condition import Condition, judge
from preheat.state.hold import Hold
from preheat.state.replicas import replicas_of, service_of
from preheat.state.survey import Survey, accounts_for


def nodes_to_stop_on(surveyed: Survey, service: str) -> list[str]:
    """It needs no node of its record, so one that is down does not stand in the way."""
    state = surveyed.known(service)
    return [unit.node for unit in surveyed.units_of(service) if not accounts_for(state, unit)]


def close_routes(hold: Hold, report: Report) -> None:
    """Of all replicas at once, so that none goes on taking requests while another drains."""
    for name in replicas_of(hold.surveyed, hold.service):
        try_to_steer(hold.fleet, hold.state(name), Traffic.NONE, report)


def stop_service(switch: Switch, report: Report) -> None:
    """Does all that it can, and then raises unless every rank is known to be gone."""
    hold, state = switch.hold, switch.state
    units = hold.units([hold.service])
    if state.desired == "stopped" and not (units or state.pending or state.unstopped):
        report(Progress("it was not running"))
        return
    planned = [name for each in (state.serving, state.pending) if each for name in each.plan.nodes]
    nodes = list(dict.fromkeys([*planned, *state.unstopped, *(unit.node for unit in units)]))
    switch.begin_stop(nodes)
    try_to_steer(hold.fleet, switch.state, Traffic.NONE, report)
    for release in filter(None, (state.outgoing, state.serving)):
        if hold.surveyed.runs(release):
            Draining(hold, release).wait(report)
    left = _remove(hold, units, nodes, report)
    why = "; ".join(f"{name}: {error.message}" for name, error in left.items())
    said = hold.fleet.secrets.scrub(f"its ranks on {', '.join(left)} could not be stopped ({why})")
    ending = event("failed", state.current, said, action="stop") if left else event("stopped", state.current)
    switch.end_stop(list(left), ending, report)
    if switch.state.desired == "running":
        raise PreheatError(
            f"the stop of {hold.service} could not be recorded, so supervision will start it again",
            hint="Free some space on its nodes, and stop it again.",
        )
    if left:
        again = hold.fleet.command("stop", service_of(hold.surveyed, hold.service))
        raise PreheatError(
            f"{hold.service} will stay stopped, but {said}",
            hint=f"They may still run. Once the node answers, supervision or `{again}` ends them.",
        )


def clear_leftovers(switch: Switch, report: Report) -> None:
    """Remove the ranks that were left on a node while it was away, and finish a stop that missed it."""
    hold, outgoing = switch.hold, switch.state.outgoing
    found = judge(hold.surveyed, hold.service)
    switch.hand_over(report)
    units = [
        unit
        for unit in found.leftovers
        if not (hold.trouble_with(unit.node) or (outgoing and unit.is_of(outgoing.plan)))
    ]
    if units:
        where = ", ".join(f"rank {unit.label} on {unit.node}" for unit in units)
        report(Progress(f"removing what was left behind: {where}", warning=True))
    left = _remove(hold, units, found.state.unstopped, report)
    for name, error in left.items():
        report(Progress(f"a rank may still run on {name}: {error.message}", warning=True))
    if found.condition is Condition.STOPPING and found.state.unstopped:
        switch.end_stop(list(left), None if left else event("stopped", found.state.current), report)


def _remove(
    hold: Hold, units: Sequence[Unit], nodes: Sequence[str], report: Report
) -> dict[str, PreheatError]:
    """Returns why not, for each node on which a rank may still run."""
    current, failed = hold.state().current, {}
    try:
        retire(hold, units, (current.plan.boot if current else Boot()).stop_timeout, report)
    except (Interrupted, LeaseLost):
        raise
    except PreheatError as error:
        ids = {unit.id for unit in units}
        failed = {unit.node: error for unit in hold.units([hold.service]) if unit.running and unit.id in ids}
    return {name: trouble for name in nodes if (trouble := hold.trouble_with(name))} | failed
