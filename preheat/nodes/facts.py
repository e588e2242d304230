"""What a node is and what runs on its GPUs, each read in one call."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from preheat.agent.facts import gpus, inventory
from preheat.nodes.network import Network
from preheat.nodes.node import Node
from preheat.planning.facts import NodeFacts
from preheat.record import Record

NEGLIGIBLE_BYTES = 1 << 30
"""A desktop or a monitoring daemon holds less of a GPU than this."""


class GpuProcess(Record):
    pid: int
    name: str
    used_bytes: int | None = None


class Gpu(Record):
    name: str
    memory_bytes: int | None = None
    """None where the GPU shares the CPU's memory."""
    used_bytes: int | None = None
    clique: str | None = None
    """Its NVLink domain and clique. Empty if it has joined none, and None if the driver does not say."""
    processes: tuple[GpuProcess, ...] = ()


class Usage(Record):
    gpu_vendor: Literal["nvidia", "amd"] | None = None
    """Whose tool is installed."""
    gpu_error: str | None = None
    gpus: tuple[Gpu, ...] = ()
    driver: str | None = None
    memory_bytes: int | None = None
    memory_available_bytes: int | None = None

    def gpus_at(self, indices: Sequence[int] | None) -> list[Gpu]:
        """None stands for all of them."""
        return [gpu for index, gpu in enumerate(self.gpus) if indices is None or index in indices]


class Inspection(Usage):
    facts: NodeFacts
    network: Network
    imex_channels: bool = False
    imex_running: bool = False
    container_toolkit: bool = False


def inspect_node(node: Node, root: str = "/") -> Inspection:
    """`root` is where the node keeps sys, dev and proc."""
    found = node.remote(inventory.everything)(root)
    facts = Network.model_validate(found["network"]).facts(node.settings, node.home)
    return Inspection.model_validate({**found, "facts": facts})


def fabric_facts(node: Node, root: str = "/") -> NodeFacts:
    """Runs no GPU tool, so it is cheap enough to call before each launch."""
    return Network.model_validate(node.remote(inventory.fabric)(root)).facts(node.settings, node.home)


def gpu_usage(node: Node, root: str = "/") -> Usage:
    return Usage.model_validate(node.remote(gpus.usage)(root))
