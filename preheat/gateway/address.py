"""Where a cluster's gateway is."""

from __future__ import annotations

from preheat.errors import InputError
from preheat.gateway.proxy.formats import Settings
from preheat.nodes.fleet import Fleet
from preheat.nodes.node import Node
from preheat.planning.fabric import client_address
from preheat.planning.ranks import url_of
from preheat.spec.gateway import Gateway


def gateway_node(fleet: Fleet) -> Node | None:
    name = fleet.cluster.gateway_node
    return fleet.node(name) if name else None


def require_gateway(fleet: Fleet) -> tuple[Gateway, Node]:
    gateway, node = fleet.cluster.gateway, gateway_node(fleet)
    if not (gateway and node):
        hint = "Add a [gateway] table to its file. The table may be empty."
        raise InputError(f"cluster {fleet.cluster.name} has no gateway", hint=hint)
    return gateway, node


def folder_of(node: Node) -> str:
    return f"{node.data_dir}/gateway"


def gateway_url(fleet: Fleet, live: Settings | None = None) -> str | None:
    """The clients' URL, without /v1. `live` overrules the cluster file. It makes no connection."""
    gateway, node = live or fleet.cluster.gateway, gateway_node(fleet)
    if not (gateway and node):
        return None
    url = url_of(gateway.host, gateway.port, node.address or _address(node))
    return url.replace("http", "https", 1) if gateway.tls_cert else url


def _address(node: Node) -> str:
    """Its `host` may be an alias that only SSH knows."""
    if node.is_local:
        return client_address(node.settings)
    from preheat.nodes.ssh.route import route_to

    ssh = node.settings.ssh
    return route_to(node.settings.host, user=ssh.user, port=ssh.port, key_file=None, known_hosts=None)[
        -1
    ].host
