"""A node's GPUs and the processes on them, from nvidia-smi or amd-smi."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable
from typing import Any, TypedDict

from preheat.agent.calls import Call, Failure, operation
from preheat.agent.facts import kfd
from preheat.agent.facts.gpu_tools import amd_report, dig, find_tool, in_bytes, nvidia_rows
from preheat.agent.facts.network import text_of

# A processor's own graphics have less, and must not hide a broken NVIDIA driver.
_INTEGRATED = 20 << 30


class GpuProcess(TypedDict):
    pid: int
    name: str
    used_bytes: int | None


class Gpu(TypedDict, total=False):
    name: str
    memory_bytes: int | None
    used_bytes: int | None
    clique: str | None
    processes: list[GpuProcess]


class Usage(TypedDict, total=False):
    gpu_vendor: str
    gpu_error: str
    gpu_tool_missing: bool
    gpus: list[Gpu]
    driver: str | None
    memory_bytes: int | None
    memory_available_bytes: int | None


def read_gpus(root: str = "/") -> Usage:
    """`gpu_error` holds the complaint of a tool that is installed and does not work."""
    nvidia = _asked("nvidia", _nvidia)
    if nvidia.get("gpus"):
        return nvidia
    # An image for every kind of machine may leave nvidia-smi on one of AMD's.
    amd = _asked("amd", _amd) or _from_the_kernel(root)
    beyond_a_display = any((gpu.get("memory_bytes") or 0) > _INTEGRATED for gpu in amd.get("gpus", ()))
    return amd if beyond_a_display else nvidia or amd


def _asked(vendor: str, read: Callable[[str], Usage]) -> Usage:
    tool = find_tool(f"{vendor}-smi")
    try:
        return {"gpu_vendor": vendor, **read(tool)} if tool else {}
    except Failure as failure:
        return {"gpu_vendor": vendor, "gpu_error": str(failure)}


def _from_the_kernel(root: str) -> Usage:
    if not kfd.is_present(root):
        return {}
    listed: list[Gpu] = [{"name": device, "memory_bytes": size} for device, size in kfd.cards(root)]
    driver = text_of(root, "sys/module/amdgpu/version") or None
    return {"gpu_vendor": "amd", "gpu_tool_missing": True, "gpus": listed, "driver": driver}


def memory_in_use() -> int | None:
    """Bytes over all GPUs. None without a working tool, or where the GPU shares the CPU's memory."""
    nvidia, amd = find_tool("nvidia-smi"), find_tool("amd-smi")
    used: list[int | None] = []
    with contextlib.suppress(Failure):
        used += [in_bytes(row[0]) for row in nvidia_rows(nvidia, "gpu", "memory.used")] if nvidia else []
    with contextlib.suppress(Failure):
        cards = amd_report(amd, "metric", "-m") if amd and not used else []
        used += [in_bytes(dig(gpu, "mem_usage", "used_vram")) for gpu in cards]
    known = [size for size in used if size is not None]
    return sum(known) if known else None


def host_memory(root: str) -> Usage:
    listed = re.findall(r"^(\w+): +(\d+) kB", text_of(root, "proc/meminfo"), re.MULTILINE)
    sizes = {name: int(kilobytes) << 10 for name, kilobytes in listed}
    return {"memory_bytes": sizes.get("MemTotal"), "memory_available_bytes": sizes.get("MemAvailable")}


@operation
def usage(call: Call, root: str = "/") -> Usage:
    return {**read_gpus(root), **host_memory(root)}


def _nvidia(tool: str) -> Usage:
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor() as pool:
        cards = pool.submit(
            nvidia_rows, tool, "gpu", "uuid", "memory.total", "memory.used", "driver_version", "name"
        )
        users = pool.submit(
            nvidia_rows, tool, "compute-apps", "gpu_uuid", "pid", "used_memory", "process_name"
        )
        fabric = pool.submit(nvidia_rows, tool, "gpu", "uuid", "fabric.clusterUuid", "fabric.cliqueId")
    # Older drivers do not know the fabric fields.
    cliques = {} if fabric.exception() else {row[0]: _clique(*row[1:]) for row in fabric.result()}
    gpus: list[Gpu] = [
        {
            "name": name,
            "memory_bytes": in_bytes(total),
            "used_bytes": in_bytes(used),
            "clique": cliques.get(uuid),
            "processes": [
                {"pid": int(pid), "name": command, "used_bytes": in_bytes(held)}
                for where, pid, held, command in users.result()
                if where == uuid and pid.isdigit()
            ],
        }
        for uuid, total, used, _, name in cards.result()
    ]
    return {"gpus": gpus, "driver": next((row[3] for row in cards.result()), None)}


def _clique(domain: str, number: str) -> str:
    """Empty for a GPU that has joined none."""
    return f"{domain}.{number}" if number.isdigit() and domain.strip("0-") and "N/A" not in domain else ""


def _amd(tool: str) -> Usage:
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor() as pool:
        queries = (("static", "--asic", "--driver"), ("metric", "-m"), ("process",))
        cards, metrics, users = pool.map(lambda words: amd_report(tool, *words), queries)
    memory = {dig(entry, "gpu"): dig(entry, "mem_usage") for entry in metrics}
    listed = {dig(entry, "gpu"): dig(entry, "process_list") for entry in users}
    gpus: list[Gpu] = [
        {
            "name": _amd_name(dig(card, "asic")),
            "memory_bytes": in_bytes(dig(memory.get(dig(card, "gpu")), "total_vram")),
            "used_bytes": in_bytes(dig(memory.get(dig(card, "gpu")), "used_vram")),
            "processes": _amd_processes(listed.get(dig(card, "gpu"))),
        }
        for card in cards
    ]
    return {"gpus": gpus, "driver": next((dig(card, "driver", "version") for card in cards), None)}


def _amd_name(asic: Any) -> str:
    """Where the driver's table lacks a GPU, only its PCI device id tells it from another."""
    name, device = str(dig(asic, "market_name") or "N/A"), str(dig(asic, "device_id"))
    nameless = name == "N/A" or "Radeon Graphics" in name
    return f"{name} ({device})" if nameless and device.startswith("0x") else name


def _amd_processes(entries: Any) -> list[GpuProcess]:
    described = [dig(entry, "process_info") for entry in entries or ()]
    return [
        {
            "pid": int(process["pid"]),
            "name": str(process.get("name", "")),
            "used_bytes": in_bytes(dig(process, "memory_usage", "vram_mem")),
        }
        for process in described
        if str(dig(process, "pid")).isdigit()
    ]
