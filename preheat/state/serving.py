"""Is it serving? Status, supervision, a deploy and the gates all ask here."""

from __future__ import annotations

import re
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum, auto

from preheat.agent.load import web
from preheat.bench.endpoint import Endpoint
from preheat.bench.traffic import traffic_of
from preheat.engines import engine_or_defaults
from preheat.errors import Interrupted, LeaseLost, PreheatError
from preheat.nodes.fleet import Fleet
from preheat.planning.plan import Plan
from preheat.state.probe import probe

_HEALTH_TIMEOUT_S = 2
_FIRST_PATIENCE_S = 20
_PAUSE_BEFORE_ASKING_AGAIN_S = 3
_BLIND_PATIENCE_FACTOR = 5


class Effort(Enum):
    HEALTH = auto()
    """The health route. It costs the engine nothing, and misses a dead worker."""
    ONCE = auto()
    """One real request."""
    PATIENT = auto()
    """Only two failed requests in a row, with no sign of work for other clients, condemn it."""


@dataclass(frozen=True)
class Liveness:
    serving: bool
    reason: str | None
    busy: bool = False
    refused: bool = False
    """It turned the request down, as for a wrong key. A relaunch would not cure that."""


def is_serving(fleet: Fleet, plan: Plan, effort: Effort) -> Liveness:
    """Only a PATIENT question raises for a node or a key that it cannot use, as its answer is acted on."""
    if effort is Effort.PATIENT:
        return _by_requests(fleet, plan, tries=2)
    try:
        return (
            _by_health_route(fleet, plan) if effort is Effort.HEALTH else _by_requests(fleet, plan, tries=1)
        )
    except (Interrupted, LeaseLost):
        raise
    except PreheatError as error:
        return Liveness(False, str(error))


def _by_health_route(fleet: Fleet, plan: Plan) -> Liveness:
    api = plan.api
    path = next(rank.health_path for rank in plan.ranks if rank.url == api.url and rank.node == api.node)
    reply = fleet.node(api.node).remote(web.get)(api.url + path, _HEALTH_TIMEOUT_S)
    if reply["status"] == 200:
        return Liveness(True, None)
    # SGLang's /health generates a token, which under load takes longer than a status should.
    if reply["timed_out"]:
        return Liveness(True, f"{path} did not answer in {_HEALTH_TIMEOUT_S} s", busy=True)
    return Liveness(False, f"{path}: {reply['status'] or reply['error']}")


def _by_requests(fleet: Fleet, plan: Plan, tries: int) -> Liveness:
    node, work = fleet.node(plan.api.node), _work_done(fleet, plan)
    patience = min(plan.warmup.request_timeout, _FIRST_PATIENCE_S)
    for left in reversed(range(tries)):
        found = probe(node, plan, patience)
        if found.ok:
            return Liveness(True, f"it {found.detail}")
        if found.status == 429:
            return Liveness(True, "it is turning requests away until its queue shortens", busy=True)
        if found.refused:
            return Liveness(False, found.detail, refused=True)
        if (found.timed_out or found.status == 503) and _has_moved(work, _work_done(fleet, plan)):
            return Liveness(True, "it did not answer, but it is working for other clients", busy=True)
        if left:
            node.pause(_PAUSE_BEFORE_ASKING_AGAIN_S)
            blind = found.timed_out and not work and traffic_of(fleet, plan).is_busy
            patience = plan.warmup.request_timeout * (_BLIND_PATIENCE_FACTOR if blind else 1)
    return Liveness(False, f"a request failed{' twice' * (tries > 1)}: {found.detail}")


def _has_moved(before: list[str], after: list[str]) -> bool:
    return bool(before and after) and before != after


def _work_done(fleet: Fleet, plan: Plan) -> list[str]:
    """The engine's token counts, if it has any. Requests in flight prove nothing: a hung one has them."""
    names = engine_or_defaults(plan.engine).work_metrics
    lines: list[str] = []
    for rank in plan.engine_servers:
        with suppress(PreheatError):
            lines += Endpoint.of(fleet.node(rank.node), plan, rank.url).get("/metrics")["body"].splitlines()
    counted = ((re.split("[{ ]", line)[0], line) for line in lines)
    return [line for name, line in counted if name in names or name.endswith("_tokens_total")]
