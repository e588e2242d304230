"""A whole cluster: its gateway, its services and its nodes."""

from __future__ import annotations

from collections.abc import Mapping

from preheat.errors import PreheatError
from preheat.gateway.address import gateway_url
from preheat.gateway.leftover import leftover_warnings
from preheat.gateway.status import GatewayStatus, gateway_status
from preheat.nodes.fleet import Fleet, in_background, together
from preheat.planning.names import slug
from preheat.record import Record
from preheat.state.node_view import NodeView
from preheat.state.replicas import service_of, wanted_replicas
from preheat.state.status.nodes import NodeStatus, node_status
from preheat.state.status.replica import checked
from preheat.state.status.search import SearchStatus, search_statuses
from preheat.state.status.service import ServiceStatus, service_status, shown_replicas
from preheat.state.status.troubles import troubles_of
from preheat.state.survey import Survey, survey


class Status(Record):
    cluster: str
    gateway: GatewayStatus | None = None
    services: tuple[ServiceStatus, ...]
    nodes: tuple[NodeStatus, ...]
    locks: dict[str, str] = {}  # noqa: RUF012
    """On shared nodes: the run that is at work on each service."""
    warnings: tuple[str, ...] = ()
    searches: tuple[SearchStatus, ...] = ()
    """The runs of `preheat tune` that have trials on the nodes."""
    troubles: tuple[str, ...] = ()
    """One line for each thing that should serve and does not."""


def cluster_status(fleet: Fleet, only: str | None = None, by_request: bool = False) -> Status:
    """Without the load. `by_request` asks each engine for a reply, and not only for its health."""
    return surveyed_status(fleet, only, by_request)[1]


def surveyed_status(
    fleet: Fleet,
    only: str | None = None,
    by_request: bool = False,
    away: Mapping[str, PreheatError] | None = None,
) -> tuple[Survey, Status]:
    """The nodes that are known to be `away` are not asked."""
    away = away or {}
    asked = in_background(lambda: _gateway(fleet, away))
    present = [name for name in fleet.cluster.node_names if name not in away] if away else None
    absent = {name: NodeView(error=error) for name, error in away.items()}
    surveyed = survey(fleet, present, hurried=True, earlier=absent)
    names = shown_services(surveyed, only)
    nodes = in_background(
        lambda: together(fleet.cluster.node_names, lambda name: node_status(fleet, surveyed, name))
    )
    leftovers = in_background(lambda: leftover_warnings(fleet, surveyed.unreachable))

    def service(name: str) -> ServiceStatus:
        replicas = shown_replicas(surveyed, name)
        found = together(replicas.values(), lambda each: checked(fleet, surveyed, each, by_request))
        gateway = asked.result()
        return service_status(
            surveyed, dict(zip(replicas, found, strict=True)), gateway.url if gateway else None
        )

    services = tuple(together(names, service))
    every_node = tuple(nodes.result())
    return surveyed, Status(
        cluster=fleet.cluster.name,
        gateway=asked.result(),
        services=services,
        nodes=every_node,
        locks={
            name: str(holder) for name, holder in surveyed.holders.items() if only is None or name in names
        },
        warnings=tuple(leftovers.result()),
        searches=tuple(each for each in search_statuses(surveyed) if only in (None, each.service)),
        troubles=tuple(troubles_of(services, every_node, asked.result())),
    )


def _gateway(fleet: Fleet, away: Mapping[str, PreheatError]) -> GatewayStatus | None:
    gateway, node = fleet.cluster.gateway, fleet.cluster.gateway_node
    if not (gateway and node and node in away):
        return gateway_status(fleet)
    url, problems = str(gateway_url(fleet)), (str(away[node]),)
    return GatewayStatus(url=url, node=node, state="unreachable", open=gateway.open, problems=problems)


def shown_services(surveyed: Survey, only: str | None = None) -> list[str]:
    if only is not None:
        return [only if surveyed.damage_to(only) else service_of(surveyed, surveyed.known(only).service)]
    recorded = {
        service_of(surveyed, name)
        for name in surveyed.services
        if surveyed.state(name).releases or surveyed.units_of(name) or surveyed.damage_to(name)
        if not surveyed.state(name).is_trial
    }
    # A replica whose record is lost or damaged cannot say whose it is.
    claimed = {each for name in recorded for each in wanted_replicas(surveyed, name)[1:]}
    return sorted(recorded - claimed - set(map(slug, claimed)))
