"""The deployments that a serve file asks for."""

from __future__ import annotations

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from importlib import import_module
from typing import Any

from prefect import Flow

from preheat.deployments.services import Listed
from preheat.planning.names import event_resource, slug
from preheat.server.runs import FLOWS, FORMS
from preheat.spec.serve_file import ServeFile

IMAGE_PUSHED = "preheat.image.pushed"
_DAY_S = 86400
_ANCHOR = datetime(2026, 1, 1, tzinfo=UTC)


@dataclass(frozen=True)
class Definition:
    flow_name: str
    name: str
    parameters: dict[str, Any] = field(default_factory=dict)
    schedules: tuple[dict[str, Any], ...] = ()
    when_busy: str | None = None
    """If set, one run at a time, and this is what becomes of another: ENQUEUE or CANCEL_NEW."""
    trigger: dict[str, Any] | None = None
    cluster: str | None = None
    """The cluster's own name, which its block's may not be."""
    service: str | None = None

    @property
    def entrypoint(self) -> str:
        return f"preheat.flows.{self.flow_name}.{self.flow_name}"

    @property
    def flow(self) -> Flow[..., Any]:
        flow: Flow[..., Any] = getattr(import_module(f"preheat.flows.{self.flow_name}"), self.flow_name)
        return flow


def definitions(config: ServeFile, services: Sequence[Listed]) -> Iterator[Definition]:
    yield from (Definition(flow, FORMS) for flow in FLOWS)
    for listed in services:
        for each in _of_service(listed, services, config):
            yield replace(each, cluster=listed.cluster.name, service=listed.service)
    for name in dict.fromkeys(listed.cluster.name for listed in services):
        for each in _of_cluster([s for s in services if s.cluster.name == name], config.timezone):
            yield replace(each, cluster=name)


def _of_service(listed: Listed, services: Sequence[Listed], config: ServeFile) -> Iterator[Definition]:
    entry, name, zone = listed.entry, listed.label, config.timezone
    where = {"service": listed.service, **_where(listed)}
    what = {"recipe": listed.recipe, "nodes": entry.nodes and list(entry.nodes), **listed.overrides}
    yield Definition("deploy", name, where | what)
    yield from (Definition(flow, name, where) for flow in ("rollback", "stop", "start"))
    supervision = where | what | {"heal": bool(entry.supervise)} | _hours(listed, services, zone)
    rounds = (*_rounds(config, f"supervise/{name}", listed.check_s), *_edges(listed, zone))
    yield Definition("supervise", name, supervision, rounds, "CANCEL_NEW")
    yield Definition("benchmark", name, where, _cron([entry.benchmark], zone), "CANCEL_NEW")
    if entry.watch:
        window = {"window": entry.window, "timezone": zone}
        looks = _rounds(config, f"watch/{name}", entry.watch)
        yield Definition("watch", name, where | window, looks, "ENQUEUE", _on_push(listed))
    if entry.eval:
        yield Definition("evaluate", name, where, _cron([entry.eval], zone), "CANCEL_NEW")
    if entry.prefetch:
        yield Definition("prefetch", name, where | what, _cron([entry.prefetch], zone), "CANCEL_NEW")


def _hours(listed: Listed, services: Sequence[Listed], zone: str) -> dict[str, Any]:
    if not listed.hours:
        return {}
    neighbours = (
        each for each in services if each.cluster.name == listed.cluster.name and each is not listed
    )
    others = [f"{each.service}={each.entry.active}" for each in neighbours if each.hours]
    return {"active": listed.entry.active, "timezone": zone, "others_active": others or None}


def _rounds(config: ServeFile, deployment: str, seconds: float) -> tuple[dict[str, Any], ...]:
    """`serve` checks between runs, so one a day is enough, each at a time of its own.

    With a work pool, `serve` may have no way to the nodes, and need not stay up. Each check is then a run.
    """
    if config.work_pool or not seconds:
        return _every(seconds)
    anchor = _ANCHOR + timedelta(seconds=zlib.crc32(deployment.encode()) % _DAY_S)
    return ({"interval": max(seconds, _DAY_S), "anchor_date": anchor.isoformat()},)


def _edges(listed: Listed, zone: str) -> tuple[dict[str, Any], ...]:
    """A round at each edge of its hours is on time. The checks make up for one that was missed or failed."""
    times = listed.hours.edge_times if listed.hours else ()
    return _cron([f"{each.minute} {each.hour} * * *" for each in times], zone)


def _of_cluster(services: Sequence[Listed], zone: str) -> Iterator[Definition]:
    """One of each, however many of its services ask."""
    name = f"all@{slug(services[0].cluster.name)}"
    yield Definition("status", name, _where(services[0]))
    if asking := [listed for listed in services if listed.entry.prune]:
        crons = sorted({str(listed.entry.prune) for listed in asking})
        yield Definition("prune", name, _where(asking[0]), _cron(crons, zone), "CANCEL_NEW")


def _where(listed: Listed) -> dict[str, Any]:
    return {"cluster": listed.cluster_ref, "credentials": listed.entry.credentials}


def _every(seconds: float) -> tuple[dict[str, Any], ...]:
    return ({"interval": seconds},) if seconds else ()


def _cron(crons: Sequence[str | None], zone: str) -> tuple[dict[str, Any], ...]:
    return tuple({"cron": cron, "timezone": zone} for cron in crons if cron)


def _on_push(listed: Listed) -> dict[str, Any]:
    """Nothing is taken from the event's payload, so it can neither lack a key nor choose an image."""
    resource = event_resource(listed.cluster.name, listed.service)
    return {"expect": [IMAGE_PUSHED], "match": {"prefect.resource.id": resource}}
