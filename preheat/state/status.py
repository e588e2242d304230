"""Each service's condition, from its record and its ranks."""

from __future__ import annotations

from typing import Literal

from preheat.agent.load import web
from preheat.errors import PreheatError
from preheat.nodes.fleet import Fleet, together
from preheat.nodes.units import Unit
from preheat.record import Record
from preheat.state.records import Event, Rejection, Release, ServiceState
from preheat.state.survey import Survey, survey

Condition = Literal[
    "serving", "unhealthy", "degraded", "down", "stopped", "changing", "interrupted", "unrecorded"
]
_HEALTH_TIMEOUT = 2


class RankStatus(Record):
    node: str
    rank: str
    state: Literal["running", "exited", "missing", "unreachable"]
    name: str | None = None
    exit_code: int | None = None
    started_at: float | None = None


class ServiceStatus(Record):
    service: str
    state: Condition
    detail: str | None = None
    endpoint: str | None = None
    model: str | None = None
    release: str | None = None
    image: str | None = None
    image_digest: str | None = None
    ranks: tuple[RankStatus, ...]


class NodeStatus(Record):
    name: str
    reachable: bool
    error: str | None = None
    hint: str | None = None
    locked_by: str | None = None


class Status(Record):
    cluster: str
    services: tuple[ServiceStatus, ...]
    nodes: tuple[NodeStatus, ...]


class History(Record):
    service: str
    current: str | None
    previous: str | None
    events: tuple[Event, ...]
    rejected: dict[str, Rejection]


def service_history(fleet: Fleet, service: str) -> History:
    state = survey(fleet).known(service)
    return History(
        service=service,
        current=state.current.id if state.current else None,
        previous=state.previous.id if state.previous else None,
        events=state.history,
        rejected=state.rejected,
    )


def cluster_status(fleet: Fleet, only: str | None = None) -> Status:
    seen = survey(fleet)
    nodes = [
        NodeStatus(
            name=name,
            reachable=name not in seen.unreachable,
            error=error.message if (error := seen.unreachable.get(name)) else None,
            hint=error.hint if error else None,
            locked_by=str(seen.leases[name]) if name in seen.leases else None,
        )
        for name in fleet.cluster.node_names
    ]
    shown = [name for name in seen.services if seen.state(name).releases or seen.units_of(name)]
    shown = shown if only is None else [seen.known(only).service]
    services = together(shown, lambda name: _service(fleet, seen, seen.state(name)))
    return Status(cluster=fleet.cluster.name, services=tuple(services), nodes=tuple(nodes))


def _service(fleet: Fleet, seen: Survey, state: ServiceState) -> ServiceStatus:
    journal = state.journal
    started = {unit.fingerprint for unit in seen.units_of(state.service)}
    on_target = journal and (journal.target.plan.fingerprint in started or not state.current)
    release = journal.target if journal and on_target else state.current
    ranks = _ranks(seen, state.service, release if journal or state.serving else None)
    condition, detail = _condition(fleet, seen, state, ranks)
    return ServiceStatus(
        service=state.service,
        state=condition,
        detail=detail,
        endpoint=release.plan.api.endpoint if release else None,
        model=release.plan.api.model if release else None,
        release=release.id if release else None,
        image=release.pins.image.reference if release and release.pins.image else None,
        image_digest=release.image_digest if release else None,
        ranks=ranks,
    )


def _ranks(seen: Survey, service: str, release: Release | None) -> tuple[RankStatus, ...]:
    units = {(unit.node, unit.label): unit for unit in seen.units_of(service)}
    planned = [(rank.node, rank.label) for rank in release.plan.ranks] if release else []
    return tuple(_rank(seen, *place, units.get(place)) for place in dict.fromkeys([*planned, *units]))


def _rank(seen: Survey, node: str, label: str, unit: Unit | None) -> RankStatus:
    if unit is None:
        return RankStatus(
            node=node, rank=label, state="unreachable" if node in seen.unreachable else "missing"
        )
    return RankStatus(
        node=node,
        rank=label,
        state="running" if unit.running else "exited",
        name=unit.name,
        exit_code=unit.exit_code,
        started_at=unit.started_at,
    )


def _condition(
    fleet: Fleet, seen: Survey, state: ServiceState, ranks: tuple[RankStatus, ...]
) -> tuple[Condition, str | None]:
    holder = next((holder for holder in seen.leases.values() if holder.service == state.service), None)
    if state.journal and holder:
        return "changing", f"by {holder}"
    if state.journal:
        return "interrupted", f"a {state.journal.action} did not end; `preheat start` finishes or undoes it"
    if not state.serving:
        return ("unrecorded", "no release accounts for these ranks") if ranks else ("stopped", None)
    if lost := [rank for rank in ranks if rank.state != "running"]:
        detail = ", ".join(f"rank {rank.rank} on {rank.node} is {rank.state}" for rank in lost)
        return "down" if len(lost) == len(ranks) else "degraded", detail.replace(" is exited", " has exited")
    return _health(fleet, state.serving)


def _health(fleet: Fleet, release: Release) -> tuple[Condition, str | None]:
    api = release.plan.api
    path = next(
        rank.health_path for rank in release.plan.ranks if rank.url == api.url and rank.node == api.node
    )
    try:
        reply = fleet.node(api.node).remote(web.get)(api.url + path, _HEALTH_TIMEOUT)
    except PreheatError as error:
        return "unhealthy", str(error)
    if reply["status"] == 200:
        return "serving", None
    # SGLang's /health generates a token, which under load takes longer than a status should.
    if reply.get("timed_out"):
        return "serving", f"{path} did not answer in {_HEALTH_TIMEOUT} s"
    return "unhealthy", f"{path}: {reply['status'] or reply['error']}"
