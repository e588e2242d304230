"""Emptying the page cache before a launch, where it takes memory that the GPU needs."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from preheat.agent.store import page_cache
from preheat.nodes.docker_link import DockerError
from preheat.nodes.docker_runtime import DockerRuntime
from preheat.nodes.facts import NEGLIGIBLE_BYTES
from preheat.nodes.memory import may_cache_on_gpus, read_memory
from preheat.nodes.node import AgentError, Node
from preheat.planning.allocation import allocation_of
from preheat.planning.plan import Plan
from preheat.preflight.checks.parts import GIB
from preheat.progress import Progress, Report
from preheat.spec.hardware import hardware_named
from preheat.state.records import Release
from preheat.supply.weights.delivery import drop_page_cache

_DROP_ALL = ("sh", "-c", "echo 3 > /proc/sys/vm/drop_caches")


def make_room(node: Node, release: Release, report: Report, root: str = "/") -> None:
    """The container is privileged only where the ranks are. No failure here stops the launch."""
    plan, image = release.plan, release.pins.image
    with _going_on(node, report):
        if not _in_the_way(node, plan, root):
            return
        if image and plan.privileged_on(node.name):
            with _going_on(node, report):
                DockerRuntime(node).run_as_root(image.local_tag, _DROP_ALL, {}, privileged=True)
                return
        drop_page_cache(node, plan, release.pins)
        node.remote(page_cache.drop_models)(node.path(plan.layout(node.name).hf_home), node.data_dir)


def _in_the_way(node: Node, plan: Plan, root: str) -> bool:
    """Grace has room for the weights in main memory, and a launch is faster for finding them there."""
    hardware = hardware_named(plan.hardware)
    if may_cache_on_gpus(hardware):
        return read_memory(node, root).cache_on_gpus_bytes >= NEGLIGIBLE_BYTES
    share = allocation_of(plan).on(node.name)
    if hardware.unified_memory and share and share.gpu_memory_gb:
        # The weights pass through the cache on their way into the part. The rest of it is the neighbours'.
        return (read_memory(node, root).free_bytes or 0) < 2 * share.gpu_memory_gb * GIB
    return hardware.unified_memory


@contextlib.contextmanager
def _going_on(node: Node, report: Report) -> Iterator[None]:
    try:
        yield
    except (DockerError, AgentError) as error:
        report(Progress(f"not all of {node.name}'s page cache was dropped: {error.message}", warning=True))
