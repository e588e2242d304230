"""What a service needs, if anything: the judgement of one round of supervision."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from preheat.nodes.fleet import Fleet
from preheat.nodes.node import Node
from preheat.state.records import Release, ServiceState
from preheat.state.serving import Condition, condition_by_request
from preheat.state.survey import Survey, survey

__all__ = ["Condition", "Finding", "examine"]


@dataclass(frozen=True)
class Finding:
    condition: Condition
    reason: str
    state: ServiceState
    nodes: tuple[Node, ...]
    stays_stopped: bool
    """It was stopped on purpose, and no deploy since has ranks up that could be finished."""


def examine(fleet: Fleet, service: str, homes: Sequence[str] | None) -> Finding:
    """`homes` are the nodes on which a service that has no record is meant to run."""
    found = _surveyed(fleet, service, homes)
    if found.condition is not Condition.HEALTHY or found.state.current is None:
        return found
    condition, reason = condition_by_request(fleet, found.state.current.plan)
    if condition is Condition.DOWN:
        # The requests can take minutes. A rank that died or a run that began meanwhile is why they failed.
        later = _surveyed(fleet, service, homes)
        if later.condition is not Condition.HEALTHY:
            return later
        if later.state.seq != found.state.seq:
            return replace(
                later, condition=Condition.LOCKED, reason="another run changed it during the check"
            )
        reason = f"{later.reason}, but {reason}"
    elif condition is Condition.HEALTHY:
        reason = f"{found.reason}, and {reason}"
    return replace(found, condition=condition, reason=reason)


def _surveyed(fleet: Fleet, service: str, homes: Sequence[str] | None) -> Finding:
    """As far as records and ranks can tell, with no request sent."""
    seen = survey(fleet)
    state = seen.state(service)
    releases = filter(None, (state.current, state.journal.target if state.journal else None))
    its_own = list(dict.fromkeys(node for release in releases for node in release.plan.nodes))
    names = its_own or list(homes or fleet.cluster.node_names)
    condition, reason = _from_records(seen, state, names) or _from_ranks(seen, state)
    can_finish = state.journal and seen.runs(state.journal.target)
    return Finding(
        condition, reason, state, tuple(fleet.nodes(names)), _was_stopped(state) and not can_finish
    )


def _was_stopped(state: ServiceState) -> bool:
    """A service that has never run is not wanted running either, but nobody stopped it."""
    stopped_once = state.current is not None or any(event.outcome == "stopped" for event in state.history)
    return state.desired == "stopped" and stopped_once


def _from_ranks(seen: Survey, state: ServiceState) -> tuple[Condition, str]:
    if state.current is None:
        return Condition.ABSENT, "it is not deployed"
    if dead := _dead_ranks(seen, state.current):
        return Condition.DOWN, "; ".join(dead)
    return Condition.HEALTHY, "every rank runs"


def _from_records(seen: Survey, state: ServiceState, nodes: list[str]) -> tuple[Condition, str] | None:
    for node, holder in seen.leases.items():
        if holder.service == state.service or (state.releases and node in nodes):
            return Condition.LOCKED, f"{holder} is at work on {node}"
    if _was_stopped(state) and not state.journal:
        return Condition.STOPPED, "it was stopped on purpose"
    if silent := [str(seen.unreachable[node]) for node in nodes if node in seen.unreachable]:
        return Condition.UNREACHABLE, "; ".join(silent)
    if state.journal:
        return Condition.INTERRUPTED, f"a {state.journal.action} was interrupted"
    return None


def _dead_ranks(seen: Survey, release: Release) -> list[str]:
    """In the order of their ends, since the first usually took the others with it."""
    units = {(unit.node, unit.label): unit for unit in seen.units_of(release.plan.service)}
    dead = []
    for rank in release.plan.ranks:
        unit = units.get((rank.node, rank.label))
        if not (unit and unit.running):
            code = unit and unit.exit_code
            fate = "is not running" if code is None else f"exited with code {code}"
            ended = (unit and unit.finished_at) or 0
            dead.append((ended, f"rank {rank.label} on {rank.node} {fate}"))
    return [fate for _, fate in sorted(dead)]
