"""What an offline plan takes for granted."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from preheat.planning.allocation import Allocation
from preheat.planning.facts import NodeFacts
from preheat.planning.pins import Pins
from preheat.planning.pools import Pool
from preheat.planning.ranks import Setting
from preheat.planning.seating import Site


def assumptions(
    setting: Setting,
    pool: Pool,
    sites: Sequence[Site],
    pins: Pins | None,
    facts: Mapping[str, NodeFacts] | None,
) -> Iterator[str]:
    yield from _assumed_names(setting, sites, pins, facts)
    yield from _assumed_gpus(pool, sites)
    yield from _assumed_room(setting.allocation, facts)


def _assumed_names(
    setting: Setting, sites: Sequence[Site], pins: Pins | None, facts: Mapping[str, NodeFacts] | None
) -> Iterator[str]:
    if pins is None:
        yield "names are not pinned: COMMIT and DIGEST in paths stand for what a deploy resolves"
    if pins is None and setting.image and not setting.recipe.entrypoint:
        usual = " ".join(setting.engine.command)
        yield f"the image's entrypoint starts the engine; if it has none, `{usual}` does"
    unasked = [site for site in sites if site.node.name not in (facts or {})]
    if guessed := [site.node.name for site in unasked if not site.node.fabric_ip]:
        yield f"the fabric address of {', '.join(guessed)} is the host's own; a deploy detects it"
    if unasked and setting.hardware.vendor:
        rdma = "have" if unasked[0].facts.rdma else "have no"
        yield f"the nodes {rdma} RDMA; a deploy detects that, and the [nccl] settings that are not given"


def _assumed_gpus(pool: Pool, sites: Sequence[Site]) -> Iterator[str]:
    if uncounted := [site.node.name for site in sites if pool.kind.gpus[site.node.name] is None]:
        have = "has" if len(uncounted) == 1 else "each have"
        yield (
            f"{', '.join(uncounted)} {have} {pool.slots} GPU{'s' * (pool.slots > 1)}; "
            "a deploy counts them, unless gpus_per_node in the cluster file says"
        )
    if pool.kind.hardware.is_generic and not all(site.facts.gpu_model for site in sites):
        yield "the GPUs are alike; a deploy detects their memory and their model, which is GPU in paths"


def _assumed_room(allocation: Allocation | None, facts: Mapping[str, NodeFacts] | None) -> Iterator[str]:
    if facts or not (allocation and allocation.shares[0].port_of):
        return
    head = allocation.shares[0]
    yield "the cluster is empty; a deploy takes the nodes, GPUs and ports that are free"
    if head.gpu_memory_gb:
        size = f"a GPU has {head.gpu_size_gb:g} GB" if head.gpu_size_gb else "gpu_memory_gb fits"
        yield f"{size}; a deploy measures the memory, and sets the engine's share by it"
