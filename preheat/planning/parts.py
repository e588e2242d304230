"""A share of a node as a rank meets it: the GPUs that it sees, and how much of them it may fill."""

from __future__ import annotations

from collections.abc import Sequence

from preheat.engines import engine_named
from preheat.engines.protocol import GpuPart
from preheat.planning.allocation import allocation_of
from preheat.planning.plan import Plan, RankSpec
from preheat.spec.cluster import Cluster
from preheat.spec.flags import Flags
from preheat.spec.hardware import Hardware, hardware_named

# The rest is for each process's CUDA context, which no engine counts as its own.
_OF_A_GPU = 0.95
# The rest is for Linux, the engines' own processes and the compilers.
_OF_UNIFIED_MEMORY = 0.9


def usable_gb(cluster: Cluster, name: str, size_gb: float | None) -> float | None:
    """How much the parts on one GPU may add up to. On `cpu`, `size_gb` is the node's memory."""
    if size_gb is None:
        return None
    node = cluster.node(name)
    hardware = hardware_named(node.hardware)
    share = _OF_UNIFIED_MEMORY if hardware.unified_memory else _OF_A_GPU
    return round(size_gb * (share if hardware.vendor else 1 / (node.slots or 1)), 1)


def assumed_size_gb(cluster: Cluster, name: str, part_gb: float) -> float | None:
    """From the hardware table. Types whose count varies also come with more memory than it lists."""
    hardware = hardware_named(cluster.node(name).hardware)
    usable = usable_gb(cluster, name, hardware.gpu_memory_gb)
    return None if hardware.count_varies and usable and part_gb > usable else hardware.gpu_memory_gb


def visibility_env(hardware: Hardware, gpus: Sequence[int]) -> dict[str, str]:
    """Docker gives a rank every GPU, as it must a privileged one, so the numbers are the node's own.

    CUDA counts from the fastest GPU, unless told to count as nvidia-smi does. HIP reads one of its two
    variables, and vLLM wants them equal. ROCR_VISIBLE_DEVICES would renumber the GPUs beneath both.
    """
    if not (gpus and hardware.vendor):
        return {}
    listed = ",".join(map(str, gpus))
    if hardware.vendor == "amd":
        return {"HIP_VISIBLE_DEVICES": listed, "CUDA_VISIBLE_DEVICES": listed}
    return {"CUDA_DEVICE_ORDER": "PCI_BUS_ID", "CUDA_VISIBLE_DEVICES": listed}


def needs_free_memory(plan: Plan, rank: RankSpec) -> bool:
    """Whether the rank must go through `for_free_memory` at each launch."""
    share = allocation_of(plan).on(rank.node)
    has_part = bool(share and share.gpu_memory_gb and rank.role != "router")
    return has_part and engine_named(plan.engine).share_of_free_memory is not None


def for_free_memory(plan: Plan, rank: RankSpec, free_gb: float) -> RankSpec:
    """For an engine that takes a share of the free memory, which depends on who booted first."""
    engine, share = engine_named(plan.engine), allocation_of(plan).on(rank.node)
    if not (share and share.gpu_memory_gb and engine.share_of_free_memory):
        return rank
    flags = Flags.parse(rank.args, plan.engine).without(engine.share_of_free_memory)
    return rank.model_copy(
        update={"args": engine.with_part(flags, GpuPart(share.gpu_memory_gb, free_gb)).words}
    )
