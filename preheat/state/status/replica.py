"""One copy of a service, and its ranks."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from shlex import quote
from typing import Literal
from urllib.parse import urlsplit

from preheat.errors import NodeUnreachable, Refused
from preheat.nodes.fleet import Fleet
from preheat.planning.allocation import allocation_of
from preheat.record import Record
from preheat.spec.recipe import MOST_REPLICAS
from preheat.state.condition import Assessment, Condition, Rank, assess, ranks_of
from preheat.state.load import Load
from preheat.state.records import Release
from preheat.state.release_secrets import hide_secrets
from preheat.state.replicas import replica_names, replicas_of, service_of, wanted_replicas
from preheat.state.serving import Effort, is_serving
from preheat.state.survey import Survey


class RankStatus(Record):
    node: str
    rank: str
    state: Literal["running", "exited", "missing", "unreachable"]
    name: str | None = None
    exit_code: int | None = None
    started_at: float | None = None
    leftover: bool = False
    """An earlier release launched it, and it is no longer wanted."""
    replica: int = 1
    release: str | None = None
    gpus: tuple[int, ...] | None = None
    """By index. None is all that its node has."""
    gpu_memory_gb: float | None = None
    """How much of each. None is all of it."""
    port: int | None = None
    """Where it serves HTTP."""


class ReplicaStatus(Record):
    replica: int
    state: str
    """A value of `Condition`."""
    detail: str | None = None
    serving: bool = False
    """It takes requests, as it also does while a new release boots beside it."""
    release: str | None = None
    next_release: str | None = None
    """The one that boots beside it."""
    engine_endpoint: str | None = None
    ranks: tuple[RankStatus, ...] = ()
    load: Load | None = None


def numbered(surveyed: Survey, service: str) -> dict[int, str]:
    """Its replicas' records: those that it has, those that it wants, and those whose first boot failed."""
    failed = [name for name, state in surveyed.states.items() if not state.releases]
    known = {*replicas_of(surveyed, service), *wanted_replicas(surveyed, service), *failed}
    return {k: name for k, name in enumerate(replica_names(service, MOST_REPLICAS), 1) if name in known}


def checked(fleet: Fleet, surveyed: Survey, name: str, by_request: bool = False) -> Assessment:
    """As `assess`, but a release that serves through a switch is asked too."""
    # A request would count as other clients' traffic in a run's benchmark.
    if by_request and not surveyed.holder_of(service_of(surveyed, name)) and not surveyed.state(name).beside:
        hide_secrets(surveyed.state(name), fleet.secrets)
        # Without the service's key, or the node, only the health route can be asked.
        with suppress(Refused, NodeUnreachable):
            return assess(fleet, surveyed, name, Effort.PATIENT)
    found = assess(fleet, surveyed, name, Effort.HEALTH)
    if (old := found.state.beside) and surveyed.runs(old):
        return replace(found, liveness=is_serving(fleet, old.plan, Effort.HEALTH))
    return found


def replica_status(surveyed: Survey, number: int, found: Assessment) -> ReplicaStatus:
    state, release = found.state, found.release
    answers = bool(found.liveness and found.liveness.serving)
    serving = found.condition is Condition.SERVING or bool(state.beside and answers)
    coming = state.pending if state.beside else None
    return ReplicaStatus(
        replica=number,
        state=found.condition.value,
        detail=_detail(found, serving, service_of(surveyed, state.service)),
        serving=serving,
        release=release.id if release else None,
        next_release=coming.id if coming else None,
        engine_endpoint=release.plan.api.endpoint if release else None,
        ranks=tuple(_ranks(surveyed, number, found, coming)),
    )


def _detail(found: Assessment, serving: bool, service: str) -> str | None:
    old, interrupted = found.state.beside, found.condition is Condition.INTERRUPTED
    parts = [
        found.reason,
        f"release {old.id} {'serves' if serving else 'does not serve'} meanwhile" if old else None,
        f"`preheat start {quote(service)}` finishes or undoes it" if interrupted else None,
    ]
    return "; ".join(filter(None, parts)) or None


def _ranks(surveyed: Survey, number: int, found: Assessment, coming: Release | None) -> list[RankStatus]:
    state = found.state
    ranks = [(rank, found.release) for rank in found.ranks]
    ranks += [(rank, coming) for rank in (ranks_of(surveyed, coming) if coming else ()) if rank.unit]
    planned = [rank.unit for rank, _ in ranks]
    for unit in (unit for unit in surveyed.units_of(state.service) if unit not in planned):
        release = next((each for each in state.releases if unit.is_of(each.plan)), None)
        ranks.append((Rank(unit.node, unit.label, "running" if unit.running else "exited", unit), release))
    # While its run goes on, the release that has just been replaced is finishing its requests.
    draining = state.outgoing if surveyed.holder_of(service_of(surveyed, state.service)) else None
    return [
        _rank(number, rank, release, rank.unit in found.leftovers and not (draining and release == draining))
        for rank, release in ranks
    ]


def _rank(number: int, rank: Rank, release: Release | None, leftover: bool) -> RankStatus:
    unit, plan = rank.unit, release.plan if release else None
    spec = next((each for each in plan.ranks if each.label == rank.label), None) if plan else None
    share = allocation_of(plan).on(rank.node) if plan else None
    return RankStatus(
        node=rank.node,
        rank=rank.label,
        state=rank.state,
        name=unit.name if unit else None,
        exit_code=unit.exit_code if unit else None,
        started_at=unit.started_at if unit else None,
        leftover=leftover,
        replica=number,
        release=release.id if release else unit.release if unit else None,
        gpus=spec.gpu_indices if spec else None,
        gpu_memory_gb=share.gpu_memory_gb if share else None,
        port=urlsplit(spec.url).port if spec and spec.url else None,
    )
