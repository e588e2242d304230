"""What the gateway is doing."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from preheat.agent.gateway import keys, routes
from preheat.errors import PreheatError
from preheat.gateway.address import folder_of, gateway_url, require_gateway
from preheat.gateway.instances import Proxies
from preheat.gateway.proxy import formats
from preheat.gateway.steering import Backend, summed
from preheat.nodes.fleet import Fleet
from preheat.record import Record
from preheat.spec.gateway import Gateway


class ModelStatus(Record):
    model: str
    aliases: tuple[str, ...]
    backends: tuple[Backend, ...]
    in_flight: int
    held: int
    """Requests that wait for it."""


class GatewayStatus(Record):
    url: str
    node: str
    state: Literal["running", "stopped", "down", "unreachable"]
    """`down` is one that should run and does not."""
    open: bool
    keys: int = 0
    models: tuple[ModelStatus, ...] = ()
    in_flight: int = 0
    held: int = 0
    problems: tuple[str, ...] = ()


def gateway_status(fleet: Fleet) -> GatewayStatus | None:
    """None for a cluster with no gateway. It asks only the gateway's node, and changes nothing."""
    if fleet.cluster.gateway is None:
        return None
    gateway, node = require_gateway(fleet)
    known: dict[str, Any] = {"url": gateway_url(fleet), "node": node.name, "open": gateway.open}
    try:
        found = Proxies.on(node)
        own = found.of(fleet.cluster)
        ring = node.remote(keys.read)(folder_of(node), found.names_of(fleet.cluster))
        listed = node.remote(routes.listed)(folder_of(node))
    except PreheatError as error:
        node.pause(0)
        return GatewayStatus(**known, state="unreachable", problems=(str(error),))
    statuses = [found.statuses[launch.id] for launch in found.running if launch in own]
    backends = summed(statuses)
    is_running = any(launch in own for launch in found.serving)
    live = found.settings_in_force if is_running else None
    known |= {"url": gateway_url(fleet, live), "open": (live or gateway).open}
    told = dict.fromkeys(f"the gateway says: {each}" for status in statuses for each in status.problems)
    return GatewayStatus(
        **known,
        state="running" if is_running else "stopped" if found.stopped or not found.settings else "down",
        keys=len(ring["keys"]),
        models=_models(listed, backends, statuses),
        in_flight=sum(backend.in_flight for backend in backends),
        held=sum(status.held for status in statuses),
        problems=(*_unapplied(live, gateway), *told),
    )


def _unapplied(live: formats.Settings | None, gateway: Gateway) -> list[str]:
    if live is None:
        return []
    return [
        f"the gateway {has}, but by [gateway] it {wanted}; `preheat gateway start` applies that"
        for has, wanted in zip(_in_words(live), _in_words(gateway), strict=True)
        if has != wanted
    ]


def _in_words(settings: formats.Settings | Gateway) -> list[str]:
    return [
        "lets everyone in" if settings.open else "asks for a key",
        f"listens on port {settings.port} of {settings.host}",
        "serves TLS" if settings.tls_cert else "serves plain HTTP",
        f"holds requests for {settings.hold:g} s",
    ]


def _models(
    listed: Sequence[Mapping[str, Any]], backends: Sequence[Backend], statuses: Sequence[formats.Status]
) -> tuple[ModelStatus, ...]:
    models = []
    for model in sorted({route["model"] for route in listed}):
        own = [route for route in listed if route["model"] == model]
        aliases = tuple(dict.fromkeys(alias for route in own for alias in route["aliases"] if alias != model))
        behind = [each for route in own for each in _backends_of(route, backends)]
        held = [each for status in statuses for each in status.held_for if each.model in (model, *aliases)]
        models.append(
            ModelStatus(
                model=model,
                aliases=aliases,
                backends=tuple(behind),
                in_flight=sum(each.in_flight for each in behind),
                held=sum(each.requests for each in held),
            )
        )
    return tuple(models)


def _backends_of(route: Mapping[str, Any], backends: Sequence[Backend]) -> list[Backend]:
    idle = Backend(replica=route["replica"], url=route["url"], routed=False, up=False, in_flight=0)
    return [each for each in backends if each.replica == route["replica"]] or [idle]
