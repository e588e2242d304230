"""The deployments that a serve file asks for."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any

from prefect import Flow

from preheat.deployments.services import Listed
from preheat.planning.names import event_resource, slug
from preheat.server.runs import FLOWS, FORMS
from preheat.spec.serve_file import ServeFile

IMAGE_PUSHED = "preheat.image.pushed"


@dataclass(frozen=True)
class Definition:
    flow_name: str
    name: str
    parameters: dict[str, Any] = field(default_factory=dict)
    schedules: tuple[dict[str, Any], ...] = ()
    when_busy: str | None = None
    """If set, one run at a time, and this is what becomes of another: ENQUEUE or CANCEL_NEW."""
    trigger: dict[str, Any] | None = None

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
        yield from _of_service(listed, config.timezone)
    yield from _prunes(services, config.timezone)


def _of_service(listed: Listed, zone: str) -> Iterator[Definition]:
    entry, name = listed.entry, listed.label
    where = {"service": listed.service, "cluster": listed.cluster_ref, "credentials": entry.credentials}
    what = {"recipe": listed.recipe, "nodes": entry.nodes and list(entry.nodes)}
    yield Definition("deploy", name, where | what)
    supervision = where | what | {"heal": bool(entry.supervise)}
    yield Definition("supervise", name, supervision, _every(entry.supervise), "CANCEL_NEW")
    if entry.watch:
        window = {"window": entry.window, "timezone": zone}
        yield Definition("watch", name, where | window, _every(entry.watch), "ENQUEUE", _on_push(listed))
    if entry.benchmark:
        yield Definition("benchmark", name, where, _cron([entry.benchmark], zone), "CANCEL_NEW")
    if entry.eval:
        yield Definition("evaluate", name, where, _cron([entry.eval], zone), "CANCEL_NEW")
    if entry.prefetch:
        yield Definition("prefetch", name, where | what, _cron([entry.prefetch], zone), "CANCEL_NEW")


def _prunes(services: Sequence[Listed], zone: str) -> Iterator[Definition]:
    """One for each cluster, however many of its services ask."""
    asking = [listed for listed in services if listed.entry.prune]
    for name, first in {listed.cluster.name: listed for listed in reversed(asking)}.items():
        crons = sorted({str(listed.entry.prune) for listed in asking if listed.cluster.name == name})
        where = {"cluster": first.cluster_ref, "credentials": first.entry.credentials}
        yield Definition("prune", f"all@{slug(name)}", where, _cron(crons, zone), "CANCEL_NEW")


def _every(seconds: float) -> tuple[dict[str, Any], ...]:
    return ({"interval": seconds},) if seconds else ()


def _cron(crons: Sequence[str], zone: str) -> tuple[dict[str, Any], ...]:
    return tuple({"cron": cron, "timezone": zone} for cron in crons)


def _on_push(listed: Listed) -> dict[str, Any]:
    """Nothing is taken from the event's payload, so it can neither lack a key nor choose an image."""
    resource = event_resource(listed.cluster.name, listed.service)
    return {"expect": [IMAGE_PUSHED], "match": {"prefect.resource.id": resource}}
