"""The one judgement of a service's condition. Status shows it, and supervision and every switch act on it."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Literal

from preheat.nodes.fleet import Fleet
from preheat.nodes.units import Unit
from preheat.state.records import Outage, Release, ServiceState
from preheat.state.replicas import service_of
from preheat.state.serving import Effort, Liveness, is_serving
from preheat.state.survey import Survey, accounts_for
from preheat.state.trials import displacing_search

# What Docker gives a container that it finds dead when it starts. Its finish time is then Docker's start.
_FOUND_DEAD = 255


class Condition(StrEnum):
    SERVING = "serving"
    UNHEALTHY = "unhealthy"
    DEGRADED = "degraded"
    DOWN = "down"
    CHANGING = "changing"
    INTERRUPTED = "interrupted"
    STOPPING = "stopping"
    STOPPED = "stopped"
    UNRECORDED = "unrecorded"
    DAMAGED = "damaged"


@dataclass(frozen=True)
class Rank:
    """One rank of a release, as it was found."""

    node: str
    label: str
    state: Literal["running", "exited", "missing", "unreachable"]
    unit: Unit | None = None
    listed: bool = True
    """Whether its node is in the cluster file."""

    def __str__(self) -> str:
        code = self.unit.exit_code if self.unit else None
        fates = {"running": "runs", "unreachable": "cannot be reached"}
        fate = fates.get(self.state, "is not running" if code is None else f"exited with code {code}")
        why = "" if self.listed else ", as that node is not in the cluster file"
        return f"rank {self.label} on {self.node} {fate}{why}"


@dataclass(frozen=True)
class Assessment:
    condition: Condition
    reason: str | None
    state: ServiceState
    release: Release | None = None
    """The one that serves, or would, or is being switched to."""
    ranks: tuple[Rank, ...] = ()
    leftovers: tuple[Unit, ...] = ()
    """Ranks that it once launched and no longer wants, as on a node that was away."""
    outage: Outage | None = None
    liveness: Liveness | None = None

    @property
    def is_down(self) -> bool:
        """It should serve, nobody is at work on it, and it does not."""
        if self.condition is Condition.INTERRUPTED:
            return any(rank.state != "running" for rank in self.ranks)
        return self.condition in (Condition.UNHEALTHY, Condition.DEGRADED, Condition.DOWN)


def judge(surveyed: Survey, service: str) -> Assessment:
    """From the record and the ranks alone, so SERVING says only that every rank runs."""
    state = surveyed.state(service)
    if damage := surveyed.damage_to(service):
        return Assessment(Condition.DAMAGED, ". ".join(filter(None, [str(damage), damage.hint])), state)
    if state.journal:
        return _in_a_switch(surveyed, state, state.journal.action)
    if not state.serving:
        return _not_wanted(surveyed, state)
    ranks = ranks_of(surveyed, state.serving)
    if search := displacing_search(surveyed, service):
        return _displaced(surveyed, state, ranks, search)
    leftovers = _own_units(surveyed, state, but=[rank.unit for rank in ranks])
    whole = Assessment(Condition.SERVING, "every rank runs", state, state.serving, ranks, leftovers)
    # In the order of their ends, since the first usually took the others with it.
    lost = sorted(
        (rank for rank in ranks if rank.state != "running"), key=lambda rank: _end(surveyed, rank) or 0
    )
    if not lost:
        return whole
    condition = Condition.DOWN if len(lost) == len(ranks) else Condition.DEGRADED
    reason = "; ".join(map(str, lost))
    return replace(whole, condition=condition, reason=reason, outage=_outage(surveyed, lost, reason))


def assess(fleet: Fleet, surveyed: Survey, service: str, effort: Effort) -> Assessment:
    """`judge`, and if every rank runs, the engine is asked too."""
    found, asked_at = judge(surveyed, service), time.time()
    if found.condition is not Condition.SERVING or found.release is None:
        return found
    liveness = is_serving(fleet, found.release.plan, effort)
    if liveness.serving or liveness.refused:
        return replace(found, reason=liveness.reason, liveness=liveness)
    outage = Outage(since=asked_at, reason=str(liveness.reason), exact=False)
    return replace(
        found, condition=Condition.UNHEALTHY, reason=liveness.reason, outage=outage, liveness=liveness
    )


def ranks_of(surveyed: Survey, release: Release) -> tuple[Rank, ...]:
    plan = release.plan
    units = {
        (u.node, u.label): u for u in surveyed.units_of(plan.service) if u.fingerprint == plan.fingerprint
    }

    def found(node: str, label: str) -> Rank:
        if unit := units.get((node, label)):
            return Rank(node, label, "running" if unit.running else "exited", unit)
        if surveyed.trouble_with(node):
            return Rank(node, label, "unreachable", listed=node in surveyed.unreachable)
        return Rank(node, label, "missing")

    return tuple(found(rank.node, rank.label) for rank in plan.ranks)


def _in_a_switch(surveyed: Survey, state: ServiceState, action: str) -> Assessment:
    assert state.pending
    launched = any(
        unit.fingerprint == state.pending.plan.fingerprint for unit in surveyed.units_of(state.service)
    )
    release = state.beside or (state.pending if launched else state.current or state.pending)
    ranks = ranks_of(surveyed, release)
    if holder := surveyed.holder_of(service_of(surveyed, state.service)):
        return Assessment(Condition.CHANGING, f"by {holder}", state, release, ranks)
    return Assessment(Condition.INTERRUPTED, f"a {action} was interrupted", state, release, ranks)


def _displaced(surveyed: Survey, state: ServiceState, ranks: tuple[Rank, ...], search: str) -> Assessment:
    if holder := surveyed.holder_of(search):
        return Assessment(
            Condition.CHANGING, f"stopped for the trials of {holder}", state, state.serving, ranks
        )
    said = "a search stopped it, and was interrupted"
    return Assessment(Condition.INTERRUPTED, said, state, state.serving, ranks)


def _not_wanted(surveyed: Survey, state: ServiceState) -> Assessment:
    stopped = Assessment(
        Condition.STOPPED, None, state, state.current, (), _own_units(surveyed, state, but=())
    )
    running = {unit.node for unit in stopped.leftovers if unit.running}
    # With every rank up and no stop under way, it is the record that is wrong.
    if state.current and surveyed.runs(state.current) and not state.unstopped:
        return replace(
            stopped,
            condition=Condition.UNRECORDED,
            reason="it runs, but is recorded as stopped",
            leftovers=(),
        )
    if nodes := sorted({*running, *state.unstopped}):
        return replace(
            stopped,
            condition=Condition.STOPPING,
            reason=f"its ranks on {', '.join(nodes)} have yet to be stopped",
        )
    if len(surveyed.units_of(state.service)) > len(stopped.leftovers):
        return replace(stopped, condition=Condition.UNRECORDED, reason="no release accounts for these ranks")
    return stopped


def _own_units(surveyed: Survey, state: ServiceState, but: Sequence[Unit | None]) -> tuple[Unit, ...]:
    units = surveyed.units_of(state.service)
    return tuple(unit for unit in units if unit not in but and accounts_for(state, unit))


def _end(surveyed: Survey, rank: Rank) -> float | None:
    """By this machine's clock."""
    view = surveyed.views.get(rank.node)
    offset = view.stored.clock_offset if view and view.stored else 0
    return rank.unit.finished_at - offset if rank.unit and rank.unit.finished_at else None


def _outage(surveyed: Survey, lost: Sequence[Rank], reason: str) -> Outage:
    dead = [rank for rank in lost if rank.state != "unreachable"]
    ends = [_end(surveyed, rank) for rank in dead]
    exact = all(ends) and all(rank.unit and rank.unit.exit_code != _FOUND_DEAD for rank in lost)
    since = min([time.time(), *filter(None, ends)])
    return Outage(since=since, reason=reason, exact=exact, kind="crashed" if dead else "unreachable")
