"""Why there is no room, told by what holds what."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import product

from preheat.planning.allocation import Allocation, Share, common_ports
from preheat.planning.allocator.choose import Wish, pools_of
from preheat.planning.allocator.demand import Demand, demands
from preheat.planning.allocator.gpus import gpus_of, size_of
from preheat.planning.allocator.ports import binding_ports, holders_of, wants
from preheat.planning.allocator.room import Claim, Room
from preheat.planning.parts import usable_gb
from preheat.spec.cluster import Cluster
from preheat.spec.recipe import Recipe


def what_is_needed(recipe: Recipe, room: Room, wish: Wish) -> str:
    pool = pools_of(recipe, room, wish)[0]
    asked = demands(recipe, room.cluster, pool.teams)
    each = list(dict.fromkeys(map(_asked, asked)))
    if each == [None]:
        return "a whole node" if len(asked) == 1 else f"{len(asked)} whole nodes"
    where = "one node" if len(asked) == 1 else f"each of {len(asked)} nodes"
    return f"{' or '.join(text or 'every GPU' for text in each)} on {where}"


def what_is_held(recipe: Recipe, room: Room, wish: Wish) -> list[str]:
    """A phrase for each holder on the nodes that it could have had."""
    pools = pools_of(recipe, room, wish)
    nodes = [name for name in wish.nodes if any(name in pool.nodes for pool in pools)]
    held = [holding(claim, share) for node in nodes for claim, share in room.on_node(node)]
    return list(dict.fromkeys((*held, *held_ports(recipe, room, wish))))


def held_ports(recipe: Recipe, room: Room, wish: Wish) -> list[str]:
    pool = pools_of(recipe, room, wish)[0]
    wanted = wants(recipe, room.cluster, pool.teams)
    return [
        f"{claim.title or claim.record} holds port {port} of {node}"
        for seat in range(pool.need)
        for node in ([wish.nodes[seat]] if wish.fixed else wish.nodes)
        for claim, port in holders_of(room, node, binding_ports(wanted, seat))
    ]


def what_clashes(allocation: Allocation, claims: Sequence[Claim], cluster: Cluster) -> Iterator[str]:
    for claim in claims:
        for ours, theirs in product(allocation.shares, claim.allocation.shares):
            if ours.common_gpus(theirs):
                yield holding(claim, theirs)
            elif ports := common_ports(ours, theirs, cluster):
                yield f"{claim.title or claim.record} holds port {min(ports)} of {ours.node}"


def refuse_what_no_node_has(recipe: Recipe, room: Room, wish: Wish) -> None:
    """Raises ValueError where the recipe asks too much of a GPU, or for one that is not there."""
    pools = pools_of(recipe, room, wish)
    nodes = {name: pool for pool in reversed(pools) for name in pool.nodes if name in wish.nodes}
    if nodes and (part := recipe.gpu_memory_gb):
        sizes = {
            name: usable_gb(room.cluster, name, size_of(room, name, part, None)) or part for name in nodes
        }
        node = (min if wish.fixed else max)(sizes, key=sizes.__getitem__)
        if part > sizes[node]:
            what = "GPU" if nodes[node].kind.hardware.vendor else "slot"
            raise ValueError(
                f"gpu_memory_gb: a {what} of {node} has {sizes[node]:g} GB to share, not {part:g}; "
                f"lower it, or remove it to take whole {what}s"
            )
    for demand in demands(recipe, room.cluster, pools[0].teams):
        there = {name: gpus_of(room, name, pool.slots) for name, pool in nodes.items()}
        if (
            there
            and demand.by_number
            and not any({*(demand.among or ())} <= {*own} for own in there.values())
        ):
            node = max(there, key=lambda name: len(there[name]))
            raise ValueError(
                f"env: the recipe asks for {_asked(demand)}, and {node} has {numbered(there[node])}"
            )


def holding(claim: Claim, share: Share) -> str:
    who = claim.title or claim.record
    if share.gpus is None:
        return f"{who} holds {share.node}"
    part = f"{share.gpu_memory_gb:g} GB of " if share.gpu_memory_gb else ""
    return f"{who} holds {part}{numbered(share.gpus)} of {share.node}"


def numbered(gpus: Sequence[int]) -> str:
    return f"GPU{'s' * (len(gpus) > 1)} {_listed(gpus)}"


def _listed(numbers: Iterable[int]) -> str:
    return ", ".join(map(str, numbers))


def _asked(demand: Demand) -> str | None:
    if demand.gpus is None:
        return None
    part = f"{demand.part_gb:g} GB of " if demand.part_gb else ""
    if demand.by_number:
        return part + numbered(demand.among or ())
    return f"{part}{demand.gpus} GPU{'s' * (demand.gpus > 1)}"
