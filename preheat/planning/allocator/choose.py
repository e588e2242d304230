"""Which nodes to take, and the whole allocation."""

from __future__ import annotations

import functools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from preheat.planning.allocation import Allocation, Share
from preheat.planning.allocator.demand import Demand, demands
from preheat.planning.allocator.gpus import Asker, Offer, best_offer
from preheat.planning.allocator.ports import Want, binding_ports, holders_of, wants, with_ports
from preheat.planning.allocator.room import Room, in_the_way_of
from preheat.planning.pools import Pool, for_one_vendor, large_enough, pool_of
from preheat.spec.recipe import Recipe

_Rank = tuple[float, ...]
# How many of the fields of a rank matter more than the kind of node.
_BEFORE_LAYOUT = 4


@dataclass(frozen=True)
class Wish:
    nodes: Sequence[str]
    """Those that it may have."""
    fixed: bool = False
    """It takes just those, in that order."""
    spread: bool = False
    """To keep replicas apart matters more than to keep nodes free."""
    keep: Sequence[Allocation] = ()
    preferred: Collection[str] = ()
    unsettled: Collection[str] = ()
    """Nodes with a switch that has not ended. To take one is to undo that first."""
    asker: Asker = field(default_factory=Asker)


def allocate(recipe: Recipe, room: Room, wish: Wish) -> Allocation | None:
    """The first of `keep` that is free, else as much of one as can be had, else the best fit.

    None where there is no room. Raises ValueError for a recipe that could not run on an empty cluster.
    """
    pools = pools_of(recipe, room, wish)
    if not wish.keep:
        return _displacing_fewest(recipe, room, wish, pools, None)
    found: list[tuple[int, float, int, Allocation]] = []
    for kept in wish.keep:
        allocation = _displacing_fewest(recipe, room, wish, pools, kept)
        if allocation is None:
            return None
        displaced = len(_displaced(allocation, room))
        if _is_same(allocation, kept) and not displaced:
            return allocation
        found.append((displaced, -_retained(allocation, kept), len(found), allocation))
    return min(found)[-1]


def pools_of(recipe: Recipe, room: Room, wish: Wish) -> list[Pool]:
    if wish.fixed:
        return [pool_of(recipe, room.cluster, wish.nodes, room.facts)]
    wanted = {*wish.preferred, *(node for kept in wish.keep for node in kept.nodes)}
    named = set(wish.nodes) if wish.spread else set()
    return for_one_vendor(large_enough(recipe, room.cluster, room.facts), wanted | named)


def _displaced(allocation: Allocation, room: Room) -> set[str]:
    return {claim.record for claim in in_the_way_of(allocation, room)}


def _is_same(allocation: Allocation, kept: Allocation) -> bool:
    """A plan from before ports were allocated lists fewer of them."""
    return allocation.nodes == kept.nodes and all(
        (new.gpus, new.gpu_memory_gb) == (old.gpus, old.gpu_memory_gb) and set(old.ports) <= set(new.ports)
        for new, old in zip(allocation.shares, kept.shares, strict=True)
    )


def _retained(allocation: Allocation, kept: Allocation) -> float:
    """The share of its nodes that are among those kept."""
    return sum(node in kept.nodes for node in allocation.nodes) / len(allocation.nodes)


def _displacing_fewest(
    recipe: Recipe, room: Room, wish: Wish, pools: Sequence[Pool], kept: Allocation | None
) -> Allocation | None:
    best = _best(recipe, room, wish, pools, kept)
    if best is None or len(best.shares) == 1 or len(_displaced(best, room)) < 2:
        return best
    # Nodes are priced one by one, which counts a service on several of them as several services.
    wide = dict.fromkeys(
        each.record for each in room.claims if len(each.allocation.shares) > 1 and not each.firm
    )
    others = (_best(recipe, _without(room, [record]), wish, pools, kept) for record in wide)
    return min([best, *filter(None, others)], key=lambda allocation: len(_displaced(allocation, room)))


def _without(room: Room, records: Collection[str]) -> Room:
    return replace(room, claims=[claim for claim in room.claims if claim.firm or claim.record not in records])


def _best(
    recipe: Recipe, room: Room, wish: Wish, pools: Sequence[Pool], kept: Allocation | None
) -> Allocation | None:
    kinds = [str(pool.kind) for pool in pools]
    found = []
    for number, pool in enumerate(pools):
        offers = _seated(recipe, room, wish, pool, kept)
        if offers and _lays_out(recipe, room, pool, [offer.share for offer in offers]):
            total = [sum(each) for each in zip(*(_rank(o, room, wish, kept) for o in offers), strict=True)]
            # The best kind and the fewest nodes come before a tight fit.
            layout = (kinds.index(str(pool.kind)), pool.is_assumed * (number + 1), pool.need)
            found.append(((*total[:_BEFORE_LAYOUT], *layout, *total[_BEFORE_LAYOUT:]), number, offers))
    if not found:
        return None
    _, number, offers = min(found)
    shares = [offer.share for offer in offers]
    wanted = _wants(recipe, room, pools[number])
    return with_ports(shares, wanted, room, kept)


def _wants(recipe: Recipe, room: Room, pool: Pool) -> list[Want]:
    wanted, first = wants(recipe, room.cluster, pool.teams), room.ports_from
    return [replace(want, first=first, binding=False) for want in wanted] if first else wanted


def _lays_out(recipe: Recipe, room: Room, pool: Pool, shares: Sequence[Share]) -> bool:
    """A plan knows its layout from its nodes alone, and spreads over no more of them than it must."""
    try:
        again = pool_of(recipe, room.cluster, [share.node for share in shares], room.facts)
    except ValueError:
        return False
    return [team.shape.nodes for team in again.teams] == [team.shape.nodes for team in pool.teams]


def _rank(offer: Offer, room: Room, wish: Wish, kept: Allocation | None) -> _Rank:
    node, cost = offer.share.node, offer.cost
    replicas = sum(claim.record in wish.asker.replicas for claim, _ in room.on_node(node))
    return (
        cost.displaced,
        cost.beside_itself,
        bool(kept and not kept.on(node)),
        bool(wish.preferred) and node not in wish.preferred,
        node in wish.unsettled,
        cost.foreign,
        replicas * wish.spread,
        cost.opens_node,
        cost.beside_replica,
        cost.opens_gpus,
        cost.scattered,
        cost.spare_gb,
        cost.spare_gpus,
        replicas,
    )


def _seated(
    recipe: Recipe, room: Room, wish: Wish, pool: Pool, kept: Allocation | None
) -> list[Offer] | None:
    """A node for each seat, where it had one the same."""
    wanted = _wants(recipe, room, pool)

    @functools.cache
    def offer_of(node: str, demand: Demand, binding: frozenset[int]) -> Offer | None:
        on_ports = [claim for claim, _ in holders_of(room, node, binding)]
        return best_offer(
            room, node, pool.slots, demand, wish.asker, kept.on(node) if kept else None, on_ports
        )

    offers, open_to_it = [], [name for name in pool.nodes if name in wish.nodes]
    for seat, demand in enumerate(demands(recipe, room.cluster, pool.teams)):
        binding = binding_ports(wanted, seat)
        here = (
            offer_of(node, demand, binding) for node in ([wish.nodes[seat]] if wish.fixed else open_to_it)
        )
        ranked = sorted(filter(None, here), key=lambda offer: _rank(offer, room, wish, kept))
        offers.append({offer.share.node: offer for offer in ranked})
    nodes = _matched(offers)
    if nodes is None:
        return None
    order = min(_in_order(nodes, pool.nodes, kept), nodes, key=lambda order: _displacing(offers, order))
    return [own[node] for own, node in zip(offers, order, strict=True)]


def _displacing(offers: Sequence[Mapping[str, Offer]], nodes: Sequence[str]) -> float:
    pairs = zip(offers, nodes, strict=True)
    return sum(own[node].cost.displaced if node in own else float("inf") for own, node in pairs)


def _in_order(nodes: Sequence[str], cluster_order: Sequence[str], kept: Allocation | None) -> list[str]:
    """A node that stays keeps its rank, and the others follow the cluster file."""
    before = kept.nodes[: len(nodes)] if kept else ()
    rest = iter([name for name in cluster_order if name in nodes and name not in before])
    stays = {seat: name for seat, name in enumerate(before) if name in nodes}
    return [stays.get(seat) or next(rest) for seat in range(len(nodes))]


def _matched(offers: Sequence[Mapping[str, Offer]]) -> list[str] | None:
    """Each seat takes its best node that is left. If none is, it takes one whose seat can move."""
    seat_on: dict[str, int] = {}

    def sit(seat: int, tried: set[str]) -> bool:
        for node in sorted(offers[seat], key=lambda node: node in seat_on):
            if node not in tried:
                tried.add(node)
                if node not in seat_on or sit(seat_on[node], tried):
                    seat_on[node] = seat
                    return True
        return False

    choosiest_first = sorted(range(len(offers)), key=lambda seat: len(offers[seat]))
    if not all(sit(seat, set()) for seat in choosiest_first):
        return None
    return sorted(seat_on, key=seat_on.__getitem__)
