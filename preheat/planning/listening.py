"""Behind a gateway, the one address that an engine listens on."""

from __future__ import annotations

import ipaddress
from collections.abc import Mapping
from contextlib import suppress

from preheat.planning.allocation import Allocation, machine_of
from preheat.planning.fabric import client_address
from preheat.planning.facts import NodeFacts
from preheat.planning.topology import shared_structure
from preheat.spec.cluster import Cluster, NodeSettings
from preheat.spec.recipe import Recipe

LOOPBACK = "127.0.0.1"


def is_every_address(host: str) -> bool:
    """All zeros, as in `0.0.0.0`, `0` and `[::]`."""
    return not host.strip("[]0.:")


def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    return host.lower() == "localhost"


def addressed(
    allocation: Allocation,
    recipe: Recipe,
    cluster: Cluster,
    facts: Mapping[str, NodeFacts],
    before: str | None = None,
) -> Allocation:
    """With the address of its API. `before` stands while the node or the gateway's cannot be asked."""
    head, *rest = allocation.shares
    address = _address(recipe, cluster, cluster.node(head.node), facts, before)
    return Allocation(shares=(head.model_copy(update={"address": address}), *rest))


def _address(
    recipe: Recipe, cluster: Cluster, node: NodeSettings, facts: Mapping[str, NodeFacts], before: str | None
) -> str | None:
    gateway, host = cluster.gateway_node, shared_structure(recipe).host
    if gateway is None:
        return None
    together = machine_of(cluster, gateway) == machine_of(cluster, node.name)
    if host and not is_every_address(host):
        if is_loopback(host) and not together:
            raise ValueError(
                f"host: the gateway on {gateway} cannot reach {host} on {node.name}; "
                "remove it, and the engine listens only where the gateway needs it"
            )
        return host
    if together:
        return LOOPBACK
    if before and not is_loopback(before) and not {gateway, node.name} <= facts.keys():
        return before
    if node.name not in facts:
        return node.fabric_ip or client_address(node)
    return _reached_at(node, facts[node.name], facts.get(gateway))


def _reached_at(node: NodeSettings, facts: NodeFacts, gateway: NodeFacts | None) -> str:
    """`facts.address` is the one that SSH reaches it by. Behind NAT or a name, the node does not hold it."""
    theirs = gateway.links if gateway else ()
    # A container bridge has the same subnet on every node, and the same address too.
    common = [
        link.address
        for link in facts.links
        if any(link.subnet == other.subnet and link.address != other.address for other in theirs)
    ]
    fabric = node.fabric_ip or facts.fabric_ip
    held = [link.address for link in facts.links]
    choices = (
        fabric if fabric in common else None,
        facts.address if facts.address in held else None,
        # A link-local IPv6 address means nothing without the other end's interface.
        None if "%" in (facts.login_address or "") else facts.login_address,
        *common,
        fabric if fabric in held else None,
        *held,
    )
    return next((each for each in choices if each and not is_loopback(each)), LOOPBACK)
