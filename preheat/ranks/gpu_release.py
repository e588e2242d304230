"""Waiting for stopped ranks to let go of the GPUs. The driver frees memory well after a process ends."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence

from preheat.nodes.facts import NEGLIGIBLE_BYTES, Gpu, Usage, gpu_usage, less_page_cache
from preheat.nodes.memory import may_cache_on_gpus, read_memory
from preheat.nodes.node import Node
from preheat.planning.allocation import allocation_of
from preheat.planning.plan import Plan, visible_gpus
from preheat.preflight.checks.parts import GIB, free_bytes
from preheat.progress import Progress, Report, human_bytes
from preheat.spec.hardware import hardware_named

_IDLE_SHARE = 0.05
# On a workstation's card, a desktop alone is more than that share.
_DESKTOP_BYTES = 2 << 30
_POLL = 0.25
_RETURNING = 64 << 20


def gpus_used(gpus: Sequence[Gpu], env: Mapping[str, str]) -> list[Gpu]:
    """Every GPU, unless the variables choose some by number."""
    return Usage(gpus=tuple(gpus)).gpus_at(visible_gpus(env))


def wait_for_share(node: Node, plan: Plan, timeout: float, report: Report, root: str = "/") -> bool:
    """For what the plan takes of the node, and not for a neighbour's memory. False at the deadline."""
    share = allocation_of(plan).on(node.name)
    if not (share and share.gpu_memory_gb and hardware_named(plan.hardware).vendor):
        return wait_for_free_gpus(node, plan.hardware, timeout, report, root, indices=plan.gpus_on(node.name))
    deadline, before = time.monotonic() + timeout, None
    while (free := least_free_bytes(node, plan, root)) is not None:
        short = share.gpu_memory_gb * GIB - free
        # An engine that sees memory come back while it measures takes it for its own.
        settled = before is not None and free - before <= _RETURNING
        if (short <= 0 and settled) or time.monotonic() >= deadline:
            return short <= 0
        if short > 0:
            report(Progress(f"waiting for {human_bytes(short)} of GPU memory to be freed"))
        before = free
        node.pause(_POLL)
    return True


def least_free_bytes(node: Node, plan: Plan, root: str = "/") -> int | None:
    """On the fullest of the plan's GPUs. None where the driver does not say."""
    hardware = hardware_named(plan.hardware)
    cached = read_memory(node, root).cache_on_gpus_bytes if may_cache_on_gpus(hardware) else 0
    usage = less_page_cache(gpu_usage(node, root), cached)
    free = (free_bytes(usage, gpu) for gpu in usage.gpus_at(plan.gpus_on(node.name)))
    return min((size for size in free if size is not None), default=None)


def wait_for_free_gpus(
    node: Node,
    hardware_name: str,
    timeout: float,
    report: Report,
    root: str = "/",
    env: Mapping[str, str] | None = None,
    indices: Sequence[int] | None = None,
) -> bool:
    """False if memory was still held at the deadline. Give `indices` or `env` to wait for some GPUs only."""
    hardware = hardware_named(hardware_name)
    if hardware.vendor is None:
        return True
    deadline, before = time.monotonic() + timeout, None
    while True:
        usage = gpu_usage(node, root)
        cached = read_memory(node, root).cache_on_gpus_bytes if may_cache_on_gpus(hardware) else 0
        held = _held_bytes(gpus_used(less_page_cache(usage, cached).gpus_at(indices), env or {}))
        if not held and not (hardware.unified_memory and _still_returning(before, usage)):
            return True
        if time.monotonic() >= deadline:
            return not held
        if held:
            report(Progress(f"waiting for {human_bytes(held)} of GPU memory to be freed"))
        before = usage
        node.pause(_POLL)


def _held_bytes(gpus: Sequence[Gpu]) -> int:
    held = 0
    for gpu in gpus:
        if gpu.memory_bytes and gpu.used_bytes is not None:
            idle = max(gpu.memory_bytes * _IDLE_SHARE, _DESKTOP_BYTES)
            held += gpu.used_bytes if gpu.used_bytes > idle else 0
        else:
            sizes = [
                NEGLIGIBLE_BYTES if user.used_bytes is None else user.used_bytes for user in gpu.processes
            ]
            held += sum(size for size in sizes if size >= NEGLIGIBLE_BYTES)
    return held


def _still_returning(before: Usage | None, now: Usage) -> bool:
    """Unified memory has no counter of its own: it is back once the node's free memory stops growing."""
    if not now.memory_bytes or now.memory_available_bytes is None:
        return False
    if now.memory_available_bytes > now.memory_bytes * (1 - 2 * _IDLE_SHARE):
        return False
    return before is None or now.memory_available_bytes - (before.memory_available_bytes or 0) > _RETURNING
