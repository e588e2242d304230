"""What each node has, who holds what, and who is in the way of an allocation."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from preheat.planning.allocation import Allocation, Share, clashes, machine_of
from preheat.planning.facts import NodeFacts
from preheat.planning.parts import usable_gb
from preheat.spec.cluster import Cluster

# Sizes such as 0.1 do not add up exactly.
_ROUNDING_GB = 1e-6


@dataclass(frozen=True)
class Capacity:
    """What a node says of itself. The cluster file and the hardware table stand in for what it leaves out."""

    gpus: tuple[int, ...] = ()
    """Those that can serve, by index."""
    gpu_size_gb: float | None = None
    in_use: frozenset[int] = frozenset()
    """The GPUs that a process is on which preheat did not start."""


@dataclass(frozen=True)
class Claim:
    record: str
    allocation: Allocation
    firm: bool = False
    """Not even --replace displaces it."""
    title: str = ""
    """What a refusal calls it, where that is not the record's name."""


@dataclass(frozen=True)
class Room:
    cluster: Cluster
    claims: Sequence[Claim] = ()
    capacities: Mapping[str, Capacity] = field(default_factory=dict)
    facts: Mapping[str, NodeFacts] = field(default_factory=dict)
    listening: Mapping[object, Collection[int]] = field(default_factory=dict)
    """By machine: the ports of processes that are not preheat's."""
    ports_from: int | None = None
    """Where the search for every port begins, whatever the recipe says."""

    @functools.cached_property
    def _by_node(self) -> dict[str, list[tuple[Claim, Share]]]:
        held = defaultdict(list)
        for claim in self.claims:
            for share in claim.allocation.shares:
                held[share.node].append((claim, share))
        return dict(held)

    @functools.cached_property
    def _machines(self) -> dict[str, object]:
        return {name: machine_of(self.cluster, name) for name in self._by_node}

    def on_node(self, node: str) -> list[tuple[Claim, Share]]:
        return self._by_node.get(node, [])

    def on_machine(self, node: str) -> list[tuple[Claim, Share]]:
        machine = machine_of(self.cluster, node)
        return [each for name, its in self._machines.items() if its == machine for each in self.on_node(name)]

    def on_gpu(self, node: str, gpu: int) -> list[tuple[Claim, Share]]:
        return [
            (claim, share) for claim, share in self.on_node(node) if share.gpus is None or gpu in share.gpus
        ]


def must_leave(held: Sequence[tuple[Claim, Share]], part: float | None, usable: float | None) -> list[Claim]:
    """The fewest of those on one GPU that must go, for all of it or a part of it to be free."""
    if not part:
        return [claim for claim, _ in held]
    going = [claim for claim, share in held if not share.gpu_memory_gb]
    staying = sorted(
        ((claim, share.gpu_memory_gb) for claim, share in held if share.gpu_memory_gb),
        key=lambda each: (not each[0].firm, each[1]),
    )
    while staying and usable and part + sum(gb for _, gb in staying) > usable + _ROUNDING_GB:
        going.append(staying.pop()[0])
    return going


def in_the_way_of(allocation: Allocation, room: Room) -> list[Claim]:
    """Those that clash with it, and enough of the others on its GPUs for its parts to fit."""
    going = [claim for claim in room.claims if clashes(allocation, claim.allocation, room.cluster)]
    for share in allocation.shares:
        usable = usable_gb(room.cluster, share.node, share.gpu_size_gb) if share.gpu_memory_gb else None
        for gpu in share.gpus or ():
            gone = {claim.record for claim in going if not claim.firm}
            held = [
                (claim, theirs)
                for claim, theirs in room.on_gpu(share.node, gpu)
                if claim not in going and claim.record not in gone
            ]
            going += must_leave(held, share.gpu_memory_gb, usable)
    return going
