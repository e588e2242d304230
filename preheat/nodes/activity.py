"""How hard a node and its GPUs work now."""

from __future__ import annotations

from preheat.agent.facts import activity
from preheat.nodes.node import Node
from preheat.record import Record
from preheat.spec.hardware import HARDWARE


class HostUse(Record):
    memory_bytes: int | None = None
    memory_available_bytes: int | None = None
    cpus: int | None = None
    load_average: float | None = None


class GpuUse(Record):
    index: int
    busy: float | None = None
    """From 0 to 1: the share of the time in which a kernel ran."""
    memory_used_bytes: int | None = None
    memory_bytes: int | None = None
    """None where the GPU shares the CPU's memory."""
    temperature_c: float | None = None
    power_w: float | None = None


def host_use(node: Node) -> HostUse:
    return HostUse.model_validate(node.remote(activity.host)())


def gpu_use(node: Node) -> tuple[GpuUse, ...]:
    vendor = HARDWARE[node.settings.hardware].vendor
    return tuple(map(GpuUse.model_validate, node.remote(activity.gpu_use)(vendor))) if vendor else ()
