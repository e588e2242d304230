"""Reading the counters of a release's servers."""

from __future__ import annotations

from contextlib import suppress

from preheat.agent.load import metrics
from preheat.engines import engine_or_defaults
from preheat.engines.metrics import Counters, Meter
from preheat.errors import Interrupted, LeaseLost, PreheatError, Refused
from preheat.nodes.fleet import Fleet, together
from preheat.nodes.node import Node
from preheat.planning.plan import Plan, RankSpec
from preheat.record import Record

_TIMEOUT_S = 2.0


class ServerSample(Record):
    rank: str
    role: str = "serve"
    at: float = 0
    """By its node's clock."""
    counters: Counters | None = None
    missing: str | None = None
    """Why there are no counters."""


class Sample(Record):
    """One replica at one moment. It survives JSON, so a later run can compare with it."""

    fingerprint: str
    generates: bool = True
    servers: tuple[ServerSample, ...]


def sample_engine(fleet: Fleet, plan: Plan) -> Sample:
    """A server that cannot be read is `missing`, and raises nothing."""
    servers = together(plan.engine_servers, lambda rank: _sample_server(fleet, plan, rank))
    return Sample(fingerprint=plan.fingerprint, generates=plan.api.task == "generate", servers=tuple(servers))


def unanswered(plan: Plan) -> Sample:
    why = "/metrics did not answer in time"
    servers = (ServerSample(rank=rank.label, role=rank.role, missing=why) for rank in plan.engine_servers)
    return Sample(fingerprint=plan.fingerprint, servers=tuple(servers))


def _sample_server(fleet: Fleet, plan: Plan, rank: RankSpec) -> ServerSample:
    meter = engine_or_defaults(plan.engine).meter
    if meter is None:
        return ServerSample(rank=rank.label, role=rank.role, missing=f"{plan.engine} publishes no metrics")
    try:
        at, counters = _read(fleet.node(rank.node), plan, str(rank.url), meter)
    except (Interrupted, LeaseLost):
        raise
    except PreheatError as error:
        return ServerSample(rank=rank.label, role=rank.role, missing=str(error))
    if counters == Counters():
        return ServerSample(rank=rank.label, role=rank.role, missing="/metrics has no figure that is known")
    return ServerSample(rank=rank.label, role=rank.role, at=at, counters=counters)


def _read(node: Node, plan: Plan, url: str, meter: Meter) -> tuple[float, Counters]:
    scrape = node.remote(metrics.scrape, timeout=5 * _TIMEOUT_S)
    reading = scrape(url, _key(node, plan), list(meter.histograms), list(meter.routes), _TIMEOUT_S)
    return reading["at"], meter.counters(reading["lines"], reading["documents"])


def _key(node: Node, plan: Plan) -> str | None:
    """Most engines give their metrics to someone who lacks the key."""
    with suppress(Refused):
        if plan.api.key_secret:
            return node.secrets.api_key(plan.api.key_secret, plan.api.key_hash).get_secret_value()
    return None
