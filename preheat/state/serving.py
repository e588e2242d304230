"""Telling a service that is busy from one that has hung."""

from __future__ import annotations

import re
from contextlib import suppress
from enum import StrEnum

from preheat.bench.endpoint import Endpoint
from preheat.bench.traffic import traffic_of
from preheat.errors import PreheatError
from preheat.nodes.fleet import Fleet
from preheat.planning.plan import Plan
from preheat.progress import human_seconds
from preheat.state.probe import smallest_request

_FIRST_PATIENCE_S = 20
_PAUSE_BEFORE_ASKING_AGAIN_S = 3
_BLIND_PATIENCE_FACTOR = 5
# The cache gauges move during a long prefill, when no counter does.
_WORK_METRIC = re.compile(r"^\S*(?:_tokens_total|kv_cache_usage_perc|token_usage)[{ ].*$", re.MULTILINE)


class Condition(StrEnum):
    """Each is the name of the run's final state too."""

    HEALTHY = "Healthy"
    BUSY = "Busy"
    STOPPED = "Stopped"
    LOCKED = "Locked"
    UNREACHABLE = "Unreachable"
    ABSENT = "Absent"
    INTERRUPTED = "Interrupted"
    DOWN = "Down"


def condition_by_request(fleet: Fleet, plan: Plan) -> tuple[Condition, str]:
    """Only two failures in a row, with no sign of work for other clients, condemn it."""
    endpoint = Endpoint.of(fleet.node(plan.api.node), plan)
    work, patience = _work_done(fleet, plan), plan.warmup.request_timeout
    for is_last in (False, True):
        answer = smallest_request(endpoint, patience if is_last else min(patience, _FIRST_PATIENCE_S))
        if not answer.error:
            return Condition.HEALTHY, f"it answered in {human_seconds(answer.ttft_s)}"
        if answer.status == 429:
            return Condition.BUSY, "it is turning requests away until its queue shortens"
        if answer.refused:
            # A relaunch cannot cure a wrong key.
            raise endpoint.failure("a request", answer.error, timed_out=False)
        if (answer.timed_out or answer.status == 503) and _has_moved(work, _work_done(fleet, plan)):
            return Condition.BUSY, "it did not answer, but it is working for other clients"
        if not is_last:
            endpoint.node.pause(_PAUSE_BEFORE_ASKING_AGAIN_S)
            if answer.timed_out and not work and traffic_of(fleet, plan).is_busy:
                patience *= _BLIND_PATIENCE_FACTOR
    return Condition.DOWN, f"a request failed twice: {answer.error}"


def _has_moved(before: list[str], after: list[str]) -> bool:
    return bool(before and after) and before != after


def _work_done(fleet: Fleet, plan: Plan) -> list[str]:
    """The engine's token counts, if it has any. Requests in flight prove nothing: a hung one has them."""
    lines: list[str] = []
    for rank in plan.engine_servers:
        with suppress(PreheatError):
            reply = Endpoint.of(fleet.node(rank.node), plan, rank.url).get("/metrics")
            lines += _WORK_METRIC.findall(reply["body"] or "")
    return lines
