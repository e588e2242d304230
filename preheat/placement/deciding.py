"""From a survey and a request to an allocation or a refusal. It asks no node."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from operator import attrgetter

from preheat.errors import Refused
from preheat.placement.claims import (
    busy_with,
    claims_against,
    fellow_replicas,
    service_behind,
    unsettled_nodes,
    with_other_runs,
)
from preheat.placement.remedies import how_to_make_room
from preheat.placement.request import Request
from preheat.planning.allocation import Allocation, Share, allocation_of, clashes
from preheat.planning.allocator.choose import Wish, allocate
from preheat.planning.allocator.gpus import Asker
from preheat.planning.allocator.refusal import (
    held_ports,
    refuse_what_no_node_has,
    what_is_held,
    what_is_needed,
)
from preheat.planning.allocator.room import Claim, Room, in_the_way_of
from preheat.planning.facts import NodeFacts
from preheat.planning.planner import blaming
from preheat.spec.cluster import Cluster
from preheat.spec.hardware import hardware_named
from preheat.state.survey import Survey, require_reachable


@dataclass(frozen=True)
class Placing:
    """One record's question."""

    cluster: Cluster
    surveyed: Survey
    request: Request
    keep: Sequence[Allocation] = ()
    beside: bool = False
    preferred: Sequence[str] = ()
    placed: Sequence[Claim] = ()
    """The replicas before it, where they will be. These stand for what their records hold now."""
    facts: Mapping[str, NodeFacts] = field(default_factory=dict)
    spared: Sequence[str] = ()
    """The drained nodes that it serves on, and need not leave."""

    @property
    def own(self) -> Allocation | None:
        state = self.surveyed.state(self.request.name)
        last = state.serving or state.pending or state.current
        return allocation_of(last.plan) if last else None

    @property
    def kept(self) -> list[Allocation]:
        return list(self.keep or filter(None, [self.own]))

    @property
    def nodes(self) -> list[str]:
        """Those that it may have."""
        request, own = self.request, self.own
        if request.nodes is not None:
            return list(request.nodes)
        silent = self.surveyed.unreachable.keys() - set(own.nodes if own and not self.beside else ())
        return [name for name in self.allowed if name not in silent]

    @property
    def allowed(self) -> list[str]:
        """Whether or not they answer."""
        among = {self.cluster.node(name).name for name in self.request.among or self.cluster.node_names}
        among -= {*self.request.avoid, *self.surveyed.drained.keys() - self.spared}
        names = [name for name in self.cluster.node_names if name in among]
        return list(filter(self._is_alike(), names))

    @property
    def _model_node(self) -> str:
        """The node whose type it must have, if any."""
        first = self.surveyed.state(service_behind(self.surveyed, self.request.name))
        if self.placed:
            return self.placed[0].allocation.nodes[0]
        if first.service != self.request.name and first.serving:
            return first.serving.plan.nodes[0]
        return self.kept[0].nodes[0] if self.kept and (self.beside or self.request.avoid) else ""

    def _is_alike(self) -> Callable[[str], bool]:
        """Replicas, and a release and the one beside it, have one type. A moved one must suit its image."""
        request, cluster, like = self.request, self.cluster, self._model_node
        types = {name: hardware_named(cluster.node(name).hardware) for name in cluster.node_names}
        if like not in types or not types[like].runs(request.recipe.recipe.hardware):
            return lambda _: True
        if request.avoid and not self.beside:
            trait = attrgetter("vendor", "architecture")
            return lambda name: trait(types[name]) == trait(types[like])
        # The benchmark compares a release only with one that was measured on the same GPUs.
        models = {name: facts.gpu_model for name, facts in self.facts.items() if types[name].is_generic}
        model = models.get(like)
        return lambda name: types[name] == types[like] and (not model or models.get(name) in (None, model))

    @property
    def _replicas(self) -> set[str]:
        return {*fellow_replicas(self.surveyed, self.request.name), *(claim.record for claim in self.placed)}

    @property
    def _itself(self) -> list[Claim]:
        serving = self.surveyed.state(self.request.name).serving if self.beside else None
        return [Claim(self.request.name, allocation_of(serving.plan), firm=True)] if serving else []

    @cached_property
    def claims(self) -> list[Claim]:
        """Of records, and not of other runs."""
        held = claims_against(self.cluster, self.surveyed, self.request.name, self._replicas)
        moved = {claim.record for claim in self.placed}
        return [*(claim for claim in held if claim.record not in moved), *self.placed, *self._itself]

    @cached_property
    def wish(self) -> Wish:
        request = self.request
        return Wish(
            nodes=self.nodes,
            fixed=request.nodes is not None,
            spread=request.among is not None,
            keep=list(map(self._keepable, self.kept)),
            preferred=self.preferred,
            unsettled=() if self.cluster.share_nodes else unsettled_nodes(self.surveyed),
            asker=Asker(request.name, self._replicas, request.replace and not self.beside),
        )

    def _keepable(self, kept: Allocation) -> Allocation:
        """Of what the release in service still needs, only the nodes, where its files are."""
        if any(clashes(kept, claim.allocation, self.cluster) for claim in self._itself):
            return Allocation(
                shares=tuple(Share(node=s.node, gpu_size_gb=s.gpu_size_gb) for s in kept.shares)
            )
        return kept

    def decide(self, nodes: Room) -> Allocation:
        """`nodes` is what the nodes say of themselves."""
        own = self.request.nodes or (self.own.nodes if self.own else ())
        settled = replace(nodes, claims=self.claims)
        room = replace(nodes, claims=with_other_runs(self.claims, self.surveyed, self.request.name, own))
        with blaming(self.request.recipe) as recipe:
            if allocation := allocate(recipe, room, self.wish):
                return allocation
            later = allocate(recipe, settled, self.wish)
            for claim in in_the_way_of(later, room) if later else ():
                if wait := busy_with(self.surveyed, claim):
                    raise wait
            refuse_what_no_node_has(recipe, room, self.wish)
            self._require_reachable(settled)
            raise self._refusal(room)

    def _require_reachable(self, room: Room) -> None:
        """Where the nodes that do not answer would have made room, they are what is wrong."""
        wish = self.wish if self.wish.fixed else replace(self.wish, nodes=self.allowed)
        if allocation := allocate(self.request.recipe.recipe, room, wish):
            require_reachable(self.surveyed, allocation.nodes)

    def _refusal(self, room: Room) -> Refused:
        recipe, wish, name = self.request.recipe.recipe, self.wish, self.request.name
        portless = [replace(claim, allocation=_without_ports(claim.allocation)) for claim in room.claims]
        if allocate(recipe, replace(room, claims=portless), wish):
            holders = "; ".join(dict.fromkeys(held_ports(recipe, room, wish)))
            return Refused(
                f"{name} cannot have the port that its recipe sets: {holders}",
                stage="lock",
                hint="Remove the port from the recipe, and it gets a free one; or choose another.",
            )
        held = "; ".join(what_is_held(recipe, room, wish))
        where = "the cluster has" if len(wish.nodes) == len(self.cluster.nodes) else "its nodes have"
        reason = held or f"it may have only {', '.join(wish.nodes) or 'nodes that are ruled out'}"
        return Refused(
            f"{name} needs {what_is_needed(recipe, room, wish)}, which is more than {where} free: {reason}",
            stage="lock",
            hint=self._remedy(room),
        )

    def _remedy(self, room: Room) -> str:
        wish = self.wish
        forcing = replace(wish, asker=replace(wish.asker, replace=True))
        allocation = None if self.beside else allocate(self.request.recipe.recipe, room, forcing)
        if not allocation:
            return "Ask for less, or add a node."
        going = (claim.record for claim in in_the_way_of(allocation, room))
        return how_to_make_room(self.cluster, self.surveyed, going)


def _without_ports(allocation: Allocation) -> Allocation:
    return Allocation(shares=tuple(share.model_copy(update={"ports": ()}) for share in allocation.shares))
