"""Following a replica's speed from one round of supervision to the next."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence

from pydantic import Field, ValidationError

from preheat.bench.endpoint import COMPLETIONS, Endpoint
from preheat.bench.records import Point, Result
from preheat.nodes.fleet import Fleet
from preheat.nodes.node import Node
from preheat.rollout.recovery import current_release
from preheat.state.ledger import read_documents
from preheat.state.load import Load, Sample, load_between, sample_engine
from preheat.state.probe import smallest_request
from preheat.state.records import Release, ServiceState
from preheat.upkeep.alerts import mended_at
from preheat.upkeep.memory import Memory
from preheat.upkeep.pace import Reading, Streak, has_limits, is_of_clients, readings_of

_PROMPT = "Count upwards in words, and do not stop. One, two,"
_TOKENS = 32
_TIMEOUT_S = 30


class PaceMemory(Memory):
    file = "pace.json"

    started_at: float | None = None
    """Each launch begins with a clean record."""
    points: tuple[Point, ...] = ()
    """Of the release's first benchmark. A later one may have measured it when it was slow already."""
    sample: Sample | None = None
    streak: Streak = Field(default_factory=Streak)


def why_slow(fleet: Fleet, state: ServiceState, service: str, homes: Sequence[Node]) -> str | None:
    """None unless it has been slow for some rounds. The nodes `homes` hold the service's benchmarks."""
    release = current_release(state)
    plan, here = release.plan, [fleet.node(release.plan.api.node)]
    memory = PaceMemory.read(here, plan.service)
    if memory.started_at != mended_at(state):
        memory = PaceMemory(started_at=mended_at(state))
    points = memory.points or _benchmarked(homes, service, release)
    if not (points or has_limits(plan.benchmark)):
        return None
    sample, generates = sample_engine(fleet, plan), plan.api.task == "generate"
    readings = readings_of(load := load_between(memory.sample, sample), plan.benchmark, points, generates)
    if _is_in_doubt(load, readings):
        _send_a_request(Endpoint.of(here[0], plan))
        before, sample = sample, sample_engine(fleet, plan)
        readings = readings_of(load_between(before, sample), plan.benchmark, points, generates)
    streak = memory.streak.after(readings)
    memory.model_copy(update={"points": points, "sample": sample, "streak": streak}).write(here, plan.service)
    return streak.cause


def _is_in_doubt(load: Load, readings: Sequence[Reading]) -> bool:
    """A burst or one long prompt also raises a mean. Only a limit that clients saw broken needs no test."""
    slow = [each for each in readings if each.is_slow]
    return bool(slow) and not (is_of_clients(load) and any(each.stated for each in slow))


def _send_a_request(endpoint: Endpoint) -> None:
    if endpoint.task == "generate":
        endpoint.generate(COMPLETIONS, _PROMPT, _TOKENS, _TIMEOUT_S)
    else:
        smallest_request(endpoint, _TIMEOUT_S)


def _benchmarked(nodes: Sequence[Node], service: str, release: Release) -> tuple[Point, ...]:
    """The files' names sort by time."""
    for text in read_documents(nodes, service, f"benchmarks/{release.id}/*.json").values():
        with contextlib.suppress(ValidationError):
            result = Result.model_validate_json(text)
            points = tuple(point for point in result.points if point.completed and not point.other_clients)
            if points and result.subject.hardware in (None, release.plan.hardware):
                return points
    return ()
