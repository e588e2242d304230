"""A gateway that still runs, although `[gateway]` has left the cluster file."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from preheat.errors import InputError
from preheat.gateway.instances import on_those_that_answer
from preheat.nodes.fleet import Fleet
from preheat.nodes.node import Node

_REMEDY = "Run `preheat gateway stop`, or put the table back."


def leftover_warnings(fleet: Fleet, silent: Collection[str] = ()) -> list[str]:
    """It asks only the nodes that are connected, so one that is down costs no timeout."""
    nodes = [node for node in fleet.nodes() if node.connected and node.name not in silent]
    return [f"{each}. {_REMEDY}" for each in _found(fleet, nodes)]


def refuse_a_leftover(fleet: Fleet) -> None:
    for each in _found(fleet, fleet.nodes()):
        raise InputError(each, hint=_REMEDY)


def _found(fleet: Fleet, nodes: Sequence[Node]) -> list[str]:
    if fleet.cluster.gateway:
        return []
    # Nodes that share a folder see the same launches.
    running = {
        (launch.id, launch.port): found.node.name
        for found in reversed(on_those_that_answer(nodes))
        for launch in found.serving
        if launch in found.of(fleet.cluster)
    }
    return [
        f"cluster {fleet.cluster.name} has no [gateway] table, but its gateway still serves on port {port} "
        f"of {node}, with its old keys and routes"
        for (_, port), node in running.items()
    ]
