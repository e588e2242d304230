"""Which of one node's GPUs to take."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations, islice
from typing import NamedTuple

from preheat.planning.allocation import Share
from preheat.planning.allocator.demand import Demand
from preheat.planning.allocator.room import Capacity, Claim, Room, must_leave
from preheat.planning.parts import assumed_size_gb, usable_gb

# Every choice among 8 GPUs, and the likeliest among more.
_MOST_TRIED = 200
# A driver's update moves a GPU's total a little, and a kernel's moves the node's.
_SAME_SIZE = 0.03


class Cost(NamedTuple):
    """Lowest wins, and an earlier field outweighs all the later ones."""

    displaced: int
    beside_itself: int
    """GPUs that the release which it replaces is on. The gates would measure both."""
    foreign: int
    """GPUs that another launcher's process is on."""
    moved: int
    """GPUs that it does not have already."""
    opens_node: bool
    beside_replica: int
    """A second copy on the same GPU adds no speed."""
    opens_gpus: int
    scattered: int
    spare_gb: float
    spare_gpus: int
    spare_block: int
    """The largest aligned group of free GPUs that it breaks into."""


@dataclass(frozen=True)
class Offer:
    share: Share
    cost: Cost


@dataclass(frozen=True)
class _Gpu:
    index: int
    going: Sequence[Claim]
    records: frozenset[str]
    spare_gb: float


@dataclass(frozen=True)
class Asker:
    record: str = ""
    replicas: Collection[str] = ()
    """The other records of its service."""
    replace: bool = False


def gpus_of(room: Room, node: str, slots: int) -> tuple[int, ...]:
    """`slots` stands in for a count that neither the cluster file nor the node gives."""
    found, known = room.capacities.get(node, Capacity()).gpus, room.facts.get(node)
    count = room.cluster.node(node).slots or len(found) or (known and known.gpu_count) or slots
    return found[:count] or tuple(range(count))


def size_of(room: Room, node: str, part: float, kept: Share | None) -> float | None:
    found, before = room.capacities.get(node, Capacity()).gpu_size_gb, kept and kept.gpu_size_gb
    if before and (not found or math.isclose(found, before, rel_tol=_SAME_SIZE)):
        return before
    return found or assumed_size_gb(room.cluster, node, part)


def best_offer(
    room: Room,
    node: str,
    slots: int,
    demand: Demand,
    asker: Asker,
    kept: Share | None,
    on_ports: Sequence[Claim],
) -> Offer | None:
    """`on_ports` are those that must go for its ports, whichever GPUs it takes."""
    indices, part = gpus_of(room, node, slots), demand.part_gb
    size = size_of(room, node, part, kept) if part else None
    usable = usable_gb(room.cluster, node, size)
    if (part and usable and part > usable) or not _may_go(on_ports, asker):
        return None
    present = room.capacities.get(node, Capacity()).gpus or indices
    allowed = indices if demand.among is None else [index for index in demand.among if index in present]
    gpus = {index: _gpu(room, node, index, part, usable) for index in (*indices, *allowed)}
    free = {index for index in indices if not gpus[index].records}
    foreign = room.capacities.get(node, Capacity()).in_use
    own = set(kept.gpus or ()) if kept else set()
    is_empty = not room.on_node(node)

    def cost(chosen: Sequence[_Gpu]) -> Cost:
        taken = {gpu.index for gpu in chosen}
        return Cost(
            displaced=len({claim.record for claim in (*on_ports, *(c for gpu in chosen for c in gpu.going))}),
            beside_itself=sum(asker.record in gpu.records for gpu in chosen),
            foreign=len(taken & foreign),
            moved=len(taken - own) if own else 0,
            opens_node=is_empty,
            beside_replica=sum(not gpu.records.isdisjoint(asker.replicas) for gpu in chosen),
            opens_gpus=len(taken & free),
            scattered=_scattered(sorted(taken)),
            spare_gb=sum(gpu.spare_gb for gpu in chosen),
            spare_gpus=len(free - taken),
            spare_block=_free_block(min(taken), free),
        )

    count = demand.gpus or len(indices)
    open_to_it = sorted(
        (gpus[i] for i in allowed if _may_go(gpus[i].going, asker)), key=lambda gpu: gpu.index
    )
    choices = _choices(open_to_it, sorted(open_to_it, key=lambda gpu: cost([gpu])), count)
    chosen = min(choices, key=lambda each: (cost(each), sorted(gpu.index for gpu in each)), default=None)
    if chosen is None:
        return None
    # A service that fills a node is launched just as where nodes are not shared.
    if not part and demand.among is None and count == len(indices):
        everyone = [claim for claim, _ in room.on_node(node)]
        return Offer(Share(node=node), cost(chosen)) if _may_go(everyone, asker) else None
    taken = tuple(sorted(gpu.index for gpu in chosen))
    return Offer(Share(node=node, gpus=taken, gpu_memory_gb=part, gpu_size_gb=size), cost(chosen))


def _may_go(claims: Sequence[Claim], asker: Asker) -> bool:
    return all(asker.replace and not claim.firm for claim in claims)


def _gpu(room: Room, node: str, index: int, part: float | None, usable: float | None) -> _Gpu:
    held = room.on_gpu(node, index)
    spare = (usable or 0) - part - sum(share.gpu_memory_gb or 0 for _, share in held) if part and held else 0
    return _Gpu(index, must_leave(held, part, usable), frozenset(claim.record for claim, _ in held), spare)


def _choices(by_index: Sequence[_Gpu], by_cost: Sequence[_Gpu], count: int) -> Iterator[Sequence[_Gpu]]:
    yield from (by_index[start : start + count] for start in range(len(by_index) - count + 1))
    yield from islice(combinations(by_cost, count), _MOST_TRIED)


def _scattered(indices: Sequence[int]) -> int:
    """Boards join GPUs in pairs and fours, by NVLink bridges and PCIe switches."""
    block = 1 << (len(indices) - 1).bit_length()
    if indices[0] // block == indices[-1] // block:
        return 0
    return 1 if indices[-1] - indices[0] < len(indices) else 2


def _free_block(index: int, free: Collection[int]) -> int:
    size = 1
    while all(other in free for other in range(index - index % size, index - index % size + size)):
        size *= 2
    return size // 2
