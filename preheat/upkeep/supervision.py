"""What a service needs, if anything: the decision of one round of supervision."""

from __future__ import annotations

import functools
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import StrEnum

from preheat.bench.endpoint import Endpoint
from preheat.diagnosis.evidence import diagnose_ranks
from preheat.errors import GateFailed, PreheatError, Refused
from preheat.nodes.fleet import Fleet, attempts
from preheat.nodes.node import Node
from preheat.placement.request import Request
from preheat.planning.plan import Plan
from preheat.rollout.placing import lost_nodes, room_for
from preheat.rollout.recovery import is_up
from preheat.rollout.routing import Traffic
from preheat.state.api_key import with_keys
from preheat.state.condition import Assessment, Condition, judge
from preheat.state.copies import spread
from preheat.state.records import Outage, ServiceState
from preheat.state.removals import unfinished
from preheat.state.replicas import out_of_step, service_of, wanted_replicas
from preheat.state.serving import Effort, is_serving
from preheat.state.survey import Survey, survey
from preheat.state.trials import abandoned_searches
from preheat.supply.weights.delivery import claim_weights
from preheat.upkeep.alerts import WrongKey


class Verdict(StrEnum):
    """Each is the name of the run's final state too."""

    HEALTHY = "Healthy"
    BUSY = "Busy"
    STOPPED = "Stopped"
    LOCKED = "Locked"
    UNREACHABLE = "Unreachable"
    ABSENT = "Absent"
    INTERRUPTED = "Interrupted"
    DOWN = "Down"


@dataclass(frozen=True)
class Check:
    condition: Verdict
    reason: str
    state: ServiceState
    nodes: tuple[Node, ...]
    stays_stopped: bool
    """It was stopped on purpose, and no deploy since has ranks up that could be finished."""
    untidy: bool = False
    """A node that answers has ranks to remove, or a stop to finish."""
    outage: Outage | None = None
    in_step: tuple[str, ...] = ()
    """The service's replicas, after the first, that have the first one's release."""
    out_of_step: tuple[str, ...] = ()
    abandoned: tuple[str, ...] = ()
    """The searches that were killed, and have left trials or a stopped service behind."""
    unfinished: tuple[str, ...] = ()
    """The services that were removed while a node, which is back, was away."""
    silent: tuple[PreheatError, ...] = ()
    """Why each node that it needs, and that gives no answer, does not."""
    surveyed: Survey | None = None


def check_service(fleet: Fleet, service: str, homes: Sequence[str] | None) -> Check:
    """`homes` are the nodes on which a service that has no record is meant to run."""
    check = check_ranks(fleet, survey(fleet, about=service), service, homes)
    if check.condition is not Verdict.HEALTHY or check.state.current is None:
        return check
    asked_at = time.time()
    verdict, reason = condition_by_request(fleet, check.state.current.plan)
    if verdict is not Verdict.DOWN:
        return replace(
            check,
            condition=verdict,
            reason=reason if verdict is Verdict.BUSY else f"{check.reason}, and {reason}",
        )
    # The requests can take minutes. A rank that died or a run that began meanwhile is why they failed.
    surveyed = survey(fleet, about=service)
    later = _checked(fleet, surveyed, judge(surveyed, service), homes)
    if later.condition is not Verdict.HEALTHY:
        return later
    if later.state.seq != check.state.seq:
        return replace(later, condition=Verdict.LOCKED, reason="another run changed it during the check")
    outage = Outage(since=asked_at, reason=reason, exact=False)
    return replace(check, condition=verdict, reason=f"{later.reason}, but {reason}", outage=outage)


def check_ranks(fleet: Fleet, surveyed: Survey, service: str, homes: Sequence[str] | None) -> Check:
    """With no request sent, so HEALTHY says only that every rank runs."""
    surveyed = with_keys(fleet, surveyed, service)
    check = _checked(fleet, surveyed, judge(surveyed, service), homes)
    if check.condition is not Verdict.LOCKED:
        _keep_up(fleet, surveyed, check.state)
    return _moved_if_lost(fleet, surveyed, check) if check.condition is Verdict.UNREACHABLE else check


def condition_by_request(fleet: Fleet, plan: Plan) -> tuple[Verdict, str]:
    """Raises for a request that is turned down: a relaunch cannot cure a wrong key."""
    try:
        endpoint = Endpoint.of(fleet.node(plan.api.node), plan)
    except Refused as error:
        raise WrongKey(error.message, hint=error.hint) from None
    found = is_serving(fleet, plan, Effort.PATIENT)
    if found.refused:
        failure = endpoint.failure("a request", str(found.reason), timed_out=False)
        if str(found.reason).startswith(("HTTP 401", "HTTP 403")):
            raise WrongKey(failure.message, node=failure.node, hint=failure.hint)
        raise failure
    return Verdict.BUSY if found.busy else Verdict.HEALTHY if found.serving else Verdict.DOWN, str(
        found.reason
    )


def verdict_on(surveyed: Survey, found: Assessment, nodes: Sequence[str]) -> tuple[Verdict, str]:
    """With no request sent, so HEALTHY says only that every rank runs."""
    state = found.state
    service = service_of(surveyed, state.service)
    for node, holder in surveyed.leases.items():
        if holder.service == service or (state.releases and node in nodes):
            return Verdict.LOCKED, f"{holder} is at work on {node}"
    if own := surveyed.holder_of(service):
        return Verdict.LOCKED, f"{own} is at work on it"
    if state.is_removed:
        return Verdict.STOPPED, f"it was {state.removal}"
    if _was_stopped(state) and not state.pending:
        return Verdict.STOPPED, "it was stopped on purpose" + (
            f", but {found.reason}" if found.reason else ""
        )
    if silent := _silent(surveyed, state, nodes):
        return Verdict.UNREACHABLE, "; ".join(map(str, silent))
    if found.condition is Condition.CHANGING and not state.pending:
        return Verdict.LOCKED, f"it is {found.reason}"
    if state.pending or found.condition is Condition.INTERRUPTED:
        return Verdict.INTERRUPTED, str(found.reason)
    if state.current is None:
        return Verdict.ABSENT, "it is not deployed"
    return Verdict.HEALTHY if found.condition is Condition.SERVING else Verdict.DOWN, str(found.reason)


def _silent(surveyed: Survey, state: ServiceState, nodes: Sequence[str]) -> tuple[PreheatError, ...]:
    # An interrupted move can be undone without the nodes that it was heading for.
    needed = state.serving.plan.nodes if state.serving else nodes
    return tuple(filter(None, map(surveyed.trouble_with, needed)))


def why_not_fall_back(state: ServiceState) -> str | None:
    if state.previous is None:
        return "it has no previous release"
    if why := state.rejected.get(state.previous.image_digest or ""):
        return f"the previous release's image was rejected ({why.reason}), so only your rollback tries it"
    return None


def _checked(fleet: Fleet, surveyed: Survey, found: Assessment, homes: Sequence[str] | None) -> Check:
    state = surveyed.sound(found.state.service)
    in_use = [name for name in homes or fleet.cluster.node_names if name not in surveyed.drained]
    names = list(state.nodes or in_use or (name for name in surveyed.views if name not in surveyed.unread))
    waiting = {*(unit.node for unit in found.leftovers), *(() if state.serving else state.unstopped)}
    verdict, reason = verdict_on(surveyed, found, names)
    service = service_of(surveyed, state.service)
    others, behind = wanted_replicas(surveyed, service)[1:], out_of_step(surveyed, service)
    return Check(
        verdict,
        reason + _cause(fleet, found) if verdict is Verdict.DOWN else reason,
        state,
        tuple(fleet.nodes(name for name in names if name in fleet.cluster.node_names)),
        stays_stopped=_was_stopped(state) and not is_up(state, surveyed.units),
        untidy=bool(state.outgoing)
        or any(not surveyed.trouble_with(name) and name not in surveyed.leases for name in waiting),
        outage=found.outage,
        in_step=tuple(name for name in others if name not in behind),
        out_of_step=tuple(behind),
        abandoned=tuple(abandoned_searches(surveyed, service)),
        unfinished=tuple(unfinished(surveyed)),
        silent=_silent(surveyed, state, names) if verdict is Verdict.UNREACHABLE else (),
        surveyed=surveyed,
    )


def _moved_if_lost(fleet: Fleet, surveyed: Survey, check: Check) -> Check:
    """Behind a gateway its URL stays, so it need not wait for a dead node while others are free."""
    release = check.state.serving
    if not (release and lost_nodes(fleet, surveyed, release)):
        return check
    try:
        room_for(fleet, surveyed, release, Request(release.recipe, check.state.service))
    except Refused as refusal:
        return replace(check, reason=f"{check.reason}; it cannot move: {refusal.message}")
    answering = fleet.nodes(name for name in surveyed.views if name not in surveyed.unreachable)
    return replace(check, condition=Verdict.DOWN, nodes=tuple(answering))


def traffic_after(check: Check) -> Traffic | None:
    """An engine that hangs still accepts connections, so the gateway has to be told."""
    if check.condition in (Verdict.HEALTHY, Verdict.BUSY):
        return Traffic.SERVE
    return {Verdict.DOWN: Traffic.HOLD, Verdict.STOPPED: Traffic.NONE}.get(check.condition)


def _cause(fleet: Fleet, found: Assessment) -> str:
    """Exits alone mislead: SGLang's ranks all end with code 0, and its head before the worker that failed."""
    exited = [rank.unit for rank in found.ranks if rank.unit and rank.state == "exited"]
    diagnosis = found.release and diagnose_ranks(fleet, found.release.plan, exited, GateFailed(""))
    why = diagnosis and diagnosis.message.partition(": ")[2]
    return f"; the cause, on {diagnosis.node}: {why}" if diagnosis and why else ""


def _was_stopped(state: ServiceState) -> bool:
    """A service that has never run is not wanted running either, but nobody stopped it."""
    stopped_once = (
        state.current or state.unstopped or any(event.outcome == "stopped" for event in state.history)
    )
    return state.desired == "stopped" and bool(stopped_once)


def _keep_up(fleet: Fleet, surveyed: Survey, state: ServiceState) -> None:
    """What an earlier preheat did not write, or a node missed. Neither needs a lease."""
    spread(fleet, surveyed, state.service)
    for release in state.releases:
        nodes = fleet.nodes(name for name in release.plan.nodes if not surveyed.trouble_with(name))
        attempts(nodes, functools.partial(claim_weights, plan=release.plan, pins=release.pins))
