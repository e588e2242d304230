"""The allocation of a plan that may not ask the nodes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from preheat.planning.allocation import Allocation
from preheat.planning.allocator.choose import Wish, allocate
from preheat.planning.allocator.refusal import refuse_what_no_node_has, what_is_needed
from preheat.planning.allocator.room import Room
from preheat.planning.facts import NodeFacts
from preheat.spec.cluster import Cluster
from preheat.spec.recipe import Recipe


def first_allocation(
    recipe: Recipe, cluster: Cluster, nodes: Sequence[str] | None, facts: Mapping[str, NodeFacts]
) -> Allocation:
    """What the recipe would get if the cluster were empty."""
    room, wish = Room(cluster, facts=facts), Wish(nodes or cluster.node_names, fixed=bool(nodes))
    if allocation := allocate(recipe, room, wish):
        return allocation
    refuse_what_no_node_has(recipe, room, wish)
    needed = what_is_needed(recipe, room, wish)
    raise ValueError(f"the recipe needs {needed}, which is more than {', '.join(wish.nodes)} can give")
