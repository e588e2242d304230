"""What the allocator needs to hear from the nodes: their GPUs, their addresses and the ports in use."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from preheat.agent.facts import occupants
from preheat.nodes.facts import NEGLIGIBLE_BYTES, Inspection, fabric_facts, inspect_node
from preheat.nodes.fleet import Fleet, attempts
from preheat.nodes.node import Node
from preheat.planning.allocation import Allocation
from preheat.planning.allocator.room import Capacity
from preheat.planning.facts import NodeFacts
from preheat.spec.hardware import Hardware, hardware_named

# The search for a free port goes upward, so the next few are asked about in the same call.
_AHEAD = 16


def capacities(fleet: Fleet, names: Sequence[str]) -> tuple[dict[str, Capacity], dict[str, NodeFacts]]:
    """A node that does not answer is left out. If it is chosen even so, the run says what is wrong."""
    outcomes = zip(names, attempts(fleet.nodes(names), inspect_node), strict=True)
    found = {name: each for name, each in outcomes if isinstance(each, Inspection)}
    return (
        {
            name: capacity_of(each, hardware_named(fleet.cluster.node(name).hardware))
            for name, each in found.items()
        },
        {name: each.facts for name, each in found.items()},
    )


def capacity_of(found: Inspection, hardware: Hardware) -> Capacity:
    if hardware.vendor is None:
        return Capacity(gpu_size_gb=_gb(found.memory_bytes))
    serving = {index: gpu for index, gpu in enumerate(found.gpus) if gpu in found.serving_gpus}
    sizes = [gpu.memory_bytes for gpu in serving.values() if gpu.memory_bytes]
    # A GPU that reports no memory of its own has the node's.
    size = min(sizes) if sizes else found.memory_bytes if serving or hardware.unified_memory else None
    in_use = (
        index
        for index, gpu in serving.items()
        if any(each.used_bytes is None or each.used_bytes >= NEGLIGIBLE_BYTES for each in gpu.processes)
    )
    return Capacity(tuple(serving), _gb(size), frozenset(in_use))


def _gb(size: int | None) -> float | None:
    """Rounded up, so that a share of it never comes to more than was asked for."""
    return math.ceil(size / 2**30 * 10) / 10 if size else None


def addresses(fleet: Fleet, names: Sequence[str]) -> dict[str, NodeFacts]:
    def ask(node: Node) -> NodeFacts:
        return fabric_facts(node).model_copy(update={"address": node.address})

    outcomes = zip(names, attempts(fleet.nodes(names), ask), strict=True)
    return {name: found for name, found in outcomes if isinstance(found, NodeFacts)}


def listening(fleet: Fleet, allocation: Allocation, names: Sequence[str]) -> Mapping[str, list[int]]:
    """On each of those nodes, which of the allocation's ports and the next few something listens on."""

    def ask(node: Node) -> list[int]:
        share = allocation.on(node.name)
        ports = {port + ahead for port in (share.ports if share else ()) for ahead in range(_AHEAD)}
        taken = node.remote(occupants.of_ports)(sorted(port for port in ports if port < 65536), [])["taken"]
        return [each["port"] for each in taken]

    outcomes = zip(names, attempts(fleet.nodes(names), ask), strict=True)
    return {name: found for name, found in outcomes if isinstance(found, list)}
