"""Whether the memory that a GPU shares with Linux will be there once the old release has stopped."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence

from preheat.agent.facts import memory, occupants
from preheat.nodes.facts import NEGLIGIBLE_BYTES, Inspection
from preheat.nodes.memory import may_cache_on_gpus
from preheat.nodes.node import Node
from preheat.planning.allocation import allocation_of
from preheat.planning.plan import Plan
from preheat.preflight.checks.parts import GIB
from preheat.preflight.checks.problem import Problem
from preheat.progress import human_bytes
from preheat.record import Record
from preheat.spec.flags import Flags
from preheat.spec.hardware import Hardware

_BY_HAND = "Before a launch, run on the node: sync; echo 3 | sudo tee /proc/sys/vm/drop_caches"
# What follows are shares of the whole memory. An idle Spark has more than this available.
_IDLE = 0.8
# A shortfall below this may be gone by the launch, so it only earns a warning.
_DOUBT = 0.05
# A release also holds memory that no counter charges to it, such as the driver's.
_UNCOUNTED = 0.1
_MUCH_CACHE = 0.1


class Demand(Record):
    """What the ranks on a node ask of its memory."""

    share: float | None = None
    flag: str | None = None
    binding: bool = False
    """The share is of the whole memory, and the engine counts on getting it."""
    privileged: bool = False
    part_gb: float | None = None
    """`gpu_memory_gb`, which then stands for the share."""

    def bytes_of(self, total: int) -> float:
        return self.part_gb * GIB if self.part_gb else total * (self.share or _IDLE)


def demand_of(plan: Plan, node: str) -> Demand:
    rank = next(rank for rank in plan.ranks if rank.node == node and rank.role != "router")
    flags, privileged = Flags.parse(rank.args, plan.engine), plan.privileged_on(node)
    if (own := allocation_of(plan).on(node)) and own.gpu_memory_gb:
        return Demand(binding=True, privileged=privileged, part_gb=own.gpu_memory_gb)
    # SGLang takes its share of whatever it finds, and so does vLLM with an extensible KV cache.
    for flag, binding in (
        ("gpu-memory-utilization", not flags.has("enable-extensible-kv-cache")),
        ("mem-fraction-static", False),
    ):
        with contextlib.suppress(ValueError):
            if 0 < (share := float(flags.value(flag) or "")) <= 1:
                return Demand(share=share, flag=flag, binding=binding, privileged=privileged)
    return Demand(privileged=privileged)


def memory_problems(
    node: Node, found: Inspection, hardware: Hardware, plan: Plan | None, leaving: Sequence[int]
) -> Iterator[Problem]:
    demand = demand_of(plan, node.name) if plan else None
    yield from _cma_problems(node.name, found)
    if hardware.unified_memory and (freed := _freed(node, found, leaving)) is not None:
        yield from shortfall_problems(node.name, found, demand, freed, bool(leaving))
    if may_cache_on_gpus(hardware) and (cached := found.memory.cache_on_gpus_bytes) >= NEGLIGIBLE_BYTES:
        hint = f"{_remedy(demand)}. The driver's CDMM mode keeps Linux out of the GPUs' memory for good."
        yield Problem(node.name, f"{human_bytes(cached)} of GPU memory holds page cache", hint, warning=True)


def shortfall_problems(
    node: str, found: Inspection, demand: Demand | None, freed: int, replacing: bool
) -> Iterator[Problem]:
    """`freed` is what the processes that this run stops are seen to hold."""
    total, free = found.memory_bytes, found.memory.free_bytes
    if not total or found.memory_available_bytes is None:
        return
    asked = demand or Demand()
    available, wanted = min(total, found.memory_available_bytes + freed), asked.bytes_of(total)
    short = (wanted - available) / total - (_UNCOUNTED if freed else 0)
    if short > 0:
        when = "will be available once the old release has stopped" if replacing else "is available"
        message = f"{human_bytes(available)} of its {human_bytes(total)} of memory {when}"
        hint = "Stop what holds it (`ps aux --sort=-rss`, /dev/shm), or reboot if nothing does."
        if asked.share:
            message += f", and --{asked.flag} {asked.share:g} asks for {human_bytes(int(wanted))}"
            hint += " Otherwise lower the share."
        elif asked.part_gb:
            message += f", and gpu_memory_gb = {asked.part_gb:g} asks for {human_bytes(wanted)}"
            hint += " Otherwise lower gpu_memory_gb."
        certain = asked.binding and short > _DOUBT and (bool(freed) or not replacing)
        yield Problem(node, message, hint, warning=not certain)
    elif free is not None and wanted > free + freed:
        cached = found.memory_available_bytes - free
        if cached > total * _MUCH_CACHE:
            message = f"{human_bytes(cached)} of its memory is page cache, which CUDA does not count as free"
            yield Problem(node, message, f"{_remedy(demand)}.", warning=True)


def _remedy(demand: Demand | None) -> str:
    if demand is None:
        return "A launch drops all of it if the ranks are privileged, and otherwise only that of models"
    if demand.privileged:
        return "The launch drops it"
    return f"These ranks are not privileged, so the launch drops only that of models. {_BY_HAND}"


def _cma_problems(node: str, found: Inspection) -> Iterator[Problem]:
    total, free = found.memory.cma_bytes, found.memory.cma_free_bytes
    if free > total:
        yield Problem(
            node,
            f"the kernel counts {human_bytes(free)} as CmaFree with a CmaTotal of {human_bytes(total)}, "
            "a fault with which RDMA fails to register memory",
            "Add kho=off to the kernel's command line, and reboot.",
            warning=True,
        )


def _freed(node: Node, found: Inspection, leaving: Sequence[int]) -> int | None:
    """None if the driver does not say how much one of them holds."""
    users = [process for gpu in found.gpus for process in gpu.processes] if leaving else []
    described = node.remote(occupants.of_gpus)([user.pid for user in users], list(leaving)) if users else []
    going = [user for user, entry in zip(users, described, strict=True) if entry["leaving"] is not False]
    if not going:
        return 0
    if any(user.used_bytes is None for user in going):
        return None
    resident = node.remote(memory.resident)(sorted({*leaving, *(user.pid for user in going)}))
    return resident + sum(user.used_bytes or 0 for user in going)
