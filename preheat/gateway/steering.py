"""Telling the gateway where each replica serves. It works whether or not the gateway runs."""

from __future__ import annotations

from collections.abc import Iterable

from pydantic import SecretStr

from preheat.agent.gateway import control, routes
from preheat.gateway.address import folder_of, gateway_node
from preheat.gateway.proxy import formats
from preheat.gateway.proxy.folder import route_file
from preheat.nodes.fleet import Fleet
from preheat.record import Record


class Route(Record):
    replica: str
    service: str
    seq: int
    """That of the replica's record. A route with a lower one than the gateway has is ignored."""
    release: str
    model: str
    aliases: tuple[str, ...] = ()
    url: str
    """As the gateway's node reaches it, without /v1."""
    health_path: str = "/health"
    key: SecretStr | None = None
    held: bool = False
    peers: tuple[str, ...] = ()
    """The addresses of the replica's other nodes."""


class Backend(Record):
    replica: str
    url: str
    routed: bool
    """The replica's route names this URL, and is neither held nor paused."""
    up: bool
    in_flight: int


class Steering:
    """A change returns once every running proxy has taken it. With no `[gateway]`, nothing is done."""

    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet

    def put(self, route: Route) -> None:
        """A change to anything but `seq` also ends a pause."""
        key = route.key.get_secret_value() if route.key else None
        self._store(formats.Route(**route.model_dump(include=set(Route.model_fields) - {"key"}), key=key))

    def remove(self, replica: str, seq: int) -> None:
        self._store(formats.Route(replica, seq=seq, removed=True))

    def pause(self, replica: str, seconds: float) -> None:
        """Hold its requests. The pause lapses by itself, so a killed run cannot leave them held."""
        if node := gateway_node(self._fleet):
            node.remote(routes.pause)(folder_of(node), route_file(replica), seconds)

    def routes(self) -> dict[str, int]:
        """The `seq` of each replica that has a route."""
        node = gateway_node(self._fleet)
        listed = node.remote(routes.listed)(folder_of(node)) if node else ()
        return {route["replica"]: route["seq"] for route in listed}

    def backends(self) -> list[Backend]:
        """With the URLs that are no longer routed and still have requests. Empty when no proxy runs."""
        node = gateway_node(self._fleet)
        said = node.remote(control.statuses)(folder_of(node)) if node else ()
        return summed(formats.load(formats.Status, text) for text in said)

    def _store(self, route: formats.Route) -> None:
        if node := gateway_node(self._fleet):
            put = node.remote(routes.put, payload=formats.dump(route).encode())
            put(folder_of(node), route_file(route.replica))


def summed(statuses: Iterable[formats.Status]) -> list[Backend]:
    """Every proxy's requests count. One that takes clients has the last word on the rest."""
    found: dict[tuple[str, str], Backend] = {}
    for status in sorted(statuses, key=lambda each: each.instance.ready and not each.instance.retiring):
        for each in status.backends:
            before = found.get((each.replica, each.url))
            found[each.replica, each.url] = Backend(
                replica=each.replica,
                url=each.url,
                routed=each.routed,
                up=each.up,
                in_flight=each.in_flight + (before.in_flight if before else 0),
            )
    return [found[key] for key in sorted(found)]
