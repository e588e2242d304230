"""How hard a node and its GPUs work now."""

from __future__ import annotations

import contextlib
import os
from typing import Any, TypedDict

from preheat.agent.calls import Call, Failure, operation
from preheat.agent.facts.gpu_tools import amd_report, dig, find_tool, in_bytes, nvidia_rows
from preheat.agent.facts.gpus import host_memory

_NVIDIA_FIELDS = ("utilization.gpu", "memory.used", "memory.total", "temperature.gpu", "power.draw")


class Host(TypedDict):
    memory_bytes: int | None
    memory_available_bytes: int | None
    cpus: int | None
    load_average: float


class GpuUse(TypedDict):
    index: int
    busy: float | None
    memory_used_bytes: int | None
    memory_bytes: int | None
    temperature_c: float | None
    power_w: float | None


@operation
def host(call: Call, root: str = "/") -> Host:
    memory = host_memory(root)
    return {
        "memory_bytes": memory["memory_bytes"],
        "memory_available_bytes": memory["memory_available_bytes"],
        "cpus": os.cpu_count(),
        "load_average": os.getloadavg()[0],
    }


@operation
def gpu_use(call: Call, vendor: str) -> list[GpuUse]:
    """In the tool's own order, which is what a rank's GPU indices count in."""
    tool = find_tool(f"{vendor}-smi")
    if tool is None:
        raise Failure(f"{vendor}-smi is not installed")
    if vendor == "nvidia":
        readings: list[Any] = nvidia_rows(tool, "gpu", *_NVIDIA_FIELDS)
    else:
        readings = [_amd_reading(entry) for entry in amd_report(tool, "metric", "-u", "-m", "-t", "-p")]
    return [_use(index, *reading) for index, reading in enumerate(readings)]


def _amd_reading(entry: Any) -> list[Any]:
    # An Instinct has no sensor at its edge.
    heats = (dig(entry, "temperature", sensor) for sensor in ("edge", "hotspot"))
    return [
        dig(entry, "usage", "gfx_activity"),
        dig(entry, "mem_usage", "used_vram"),
        dig(entry, "mem_usage", "total_vram"),
        next((heat for heat in heats if _number(heat) is not None), None),
        dig(entry, "power", "socket_power"),
    ]


def _use(index: int, percent: Any, used: Any, total: Any, heat: Any, power: Any) -> GpuUse:
    busy = _number(percent)
    return {
        "index": index,
        "busy": None if busy is None else busy / 100,
        "memory_used_bytes": in_bytes(used),
        "memory_bytes": in_bytes(total),
        "temperature_c": _number(heat),
        "power_w": _number(power),
    }


def _number(reading: Any) -> float | None:
    with contextlib.suppress(ValueError, IndexError):
        return float(str(reading.get("value") if isinstance(reading, dict) else reading).split()[0])
    return None
