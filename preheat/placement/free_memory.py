"""At a launch, for an engine that sizes itself by the memory that it finds free."""

from __future__ import annotations

from preheat.nodes.facts import Usage, gpu_usage
from preheat.nodes.node import Node
from preheat.planning.parts import for_free_memory, needs_free_memory
from preheat.planning.plan import Plan, RankSpec


def fitted(node: Node, plan: Plan, rank: RankSpec) -> RankSpec:
    """Where the node does not say, the plan's flag stands. It is a share of the total, so it errs low."""
    free = free_gb(gpu_usage(node), rank.gpu_indices) if needs_free_memory(plan, rank) else None
    return for_free_memory(plan, rank, free) if free else rank


def free_gb(usage: Usage, indices: tuple[int, ...] | None) -> float | None:
    """On the fullest of those GPUs, as SGLang counts it. With unified memory it asks Linux."""
    own = [
        gpu.memory_bytes - gpu.used_bytes
        for gpu in usage.gpus_at(indices)
        if gpu.memory_bytes and gpu.used_bytes is not None
    ]
    unified = not usage.gpu_error and not any(gpu.memory_bytes for gpu in usage.gpus)
    free = usage.memory_available_bytes if unified else min(own, default=None)
    return free / 2**30 if free else None
