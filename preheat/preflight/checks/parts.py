"""Whether a part of a GPU will be free. Others are expected on it, so only the amount counts."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from preheat.agent.facts import occupants
from preheat.nodes.facts import Gpu, Usage
from preheat.nodes.node import Node
from preheat.planning.allocation import Share
from preheat.preflight.checks.occupant import Occupant
from preheat.preflight.checks.problem import Problem
from preheat.progress import human_bytes

GIB = 1 << 30


def free_bytes(usage: Usage, gpu: Gpu) -> int | None:
    if gpu.memory_bytes is None:
        return usage.memory_available_bytes
    return None if gpu.used_bytes is None else gpu.memory_bytes - gpu.used_bytes


def part_problems(node: Node, usage: Usage, share: Share, leaving: Sequence[int]) -> Iterator[Problem]:
    """A GPU that shares the CPU's memory is left to the check of that."""
    for index, gpu in enumerate(usage.gpus):
        free = free_bytes(usage, gpu) if gpu.memory_bytes and index in (share.gpus or (index,)) else None
        if free is not None and share.gpu_memory_gb and free < share.gpu_memory_gb * GIB:
            yield from _shortfall(node, index, gpu, free, share.gpu_memory_gb, leaving)


def _shortfall(
    node: Node, index: int, gpu: Gpu, free: int, part_gb: float, leaving: Sequence[int]
) -> Iterator[Problem]:
    described = node.remote(occupants.of_gpus)([user.pid for user in gpu.processes], list(leaving))
    users = [
        (Occupant.model_validate({**entry, "name": user.name or entry["name"]}), user.used_bytes)
        for user, entry in zip(gpu.processes, described, strict=True)
    ]
    free += sum(size or 0 for user, size in users if user.leaving)
    if free >= part_gb * GIB:
        return
    holders = [
        user.introduce(node)[0] + (f" holds {human_bytes(size)}" if size else " uses it")
        for user, size in users
        if not user.leaving and size != 0
    ]
    when = "will be free once the old release has stopped" if leaving else "is free"
    unseen = not users or any(user.leaving is None or (user.leaving and size is None) for user, size in users)
    yield Problem(
        node.name,
        f"{human_bytes(free)} of GPU {index} {when}, and gpu_memory_gb = {part_gb:g} asks for "
        + ": ".join(filter(None, [human_bytes(part_gb * GIB), "; ".join(holders)])),
        "Stop what should not be there, or lower gpu_memory_gb. A neighbour may take more than its own part.",
        warning=bool(leaving) and unseen,
    )
