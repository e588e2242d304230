"""What a deploy claims: its nodes, and whatever must leave them."""

from __future__ import annotations

import functools

from preheat.nodes.fleet import Fleet
from preheat.placement.drained import refuse_drained
from preheat.placement.place import in_the_way, place, require_room
from preheat.placement.request import Request
from preheat.planning.allocation import Allocation, allocation_of
from preheat.planning.plan import Plan
from preheat.preflight.checklist import Preflight
from preheat.preflight.preview import Preview
from preheat.ranks.takeover import find_containers
from preheat.rollout.admission import (
    refuse_changing_the_key,
    refuse_dropping_the_key,
    refuse_taken_names,
    refuse_taken_records,
)
from preheat.rollout.change import Change
from preheat.rollout.placing import off_lost_nodes
from preheat.rollout.recorded import leaving_units
from preheat.rollout.way_back import WayBack
from preheat.state.hold import Hold
from preheat.state.records import ForeignContainer, Release
from preheat.state.replicas import replica_names
from preheat.state.survey import Survey


def nodes_for(fleet: Fleet, request: Request, surveyed: Survey) -> tuple[str, ...]:
    return allocation_for(fleet, request, surveyed).nodes


def allocation_for(fleet: Fleet, request: Request, surveyed: Survey) -> Allocation:
    """The first replica's, if the old release stops first. A takeover goes to where its containers run."""
    state, replicas = surveyed.state(request.name), request.recipe.recipe.replicas
    refuse_taken_records(surveyed, request.name, replicas)
    request = off_lost_nodes(fleet, surveyed, request, state.serving or state.current)
    reachable = fleet.nodes(name for name in fleet.cluster.node_names if name not in surveyed.unreachable)
    foreign = find_containers(reachable, request.takeover if reachable and not state.pending else ())
    allocation = place(fleet, surveyed, request, preferred=[container.node for container in foreign])
    in_the_way(fleet.cluster, surveyed, request.name, allocation, request.replace)
    if replicas > 1:
        names = replica_names(request.name, replicas)
        for name in names[1:]:
            request = off_lost_nodes(fleet, surveyed, request, surveyed.state(name).serving)
        require_room(fleet, surveyed, request, names)
    return allocation


def displace_for(hold: Hold, plan: Plan, replace: bool) -> tuple[str, ...]:
    """The other records that must stop, which the hold then covers. Nothing is launched on a drained node."""
    refuse_drained(hold.fleet, hold.surveyed, plan.nodes)
    others = in_the_way(hold.fleet.cluster, hold.surveyed, hold.service, allocation_of(plan), replace)
    hold.displace(others)
    return others


class Claim:
    def __init__(self, hold: Hold, request: Request, draft: Preview, beside: bool = False) -> None:
        self._hold, self._request, self._draft, self._beside = hold, request, draft, beside
        self.others = displace_for(hold, draft.plan, request.replace)
        refuse_taken_names(hold.fleet.cluster, hold.surveyed, draft.plan, draft.recipe.recipe, self.others)
        self._key_change = draft.key_change
        refuse_dropping_the_key(hold.state(), draft.plan, found_guarded=self._key_change == "removed")
        if request.keep_key:
            refuse_changing_the_key(hold.state(), self._key_change)
        self._way_back = WayBack(hold, () if request.force else (request.name, *self.others))
        self._way_back.require(supplies=False)

    def require_way_back(self) -> None:
        """Checked after the delivery, which may have mended files that both releases use."""
        self._way_back.require()

    def change(self) -> Change:
        draft = self._draft
        release = Release.of(draft.plan, draft.pins, draft.recipe)
        return Change(
            "deploy", release, self.others, self.foreign, key_change=self._key_change, beside=self._beside
        )

    @functools.cached_property
    def foreign(self) -> tuple[ForeignContainer, ...]:
        """An interrupted takeover has stopped its containers already."""
        hold = self._hold
        journal = hold.state().journal
        if journal and journal.taken_over and not journal.undoing:
            return ()
        return find_containers(hold.fleet.nodes(hold.wanted), self._request.takeover)

    def checks(self) -> Preflight:
        hold, draft = self._hold, self._draft
        leaving = leaving_units(hold, self.others, self._beside)
        return Preflight(
            hold.fleet,
            draft.plan,
            draft.pins,
            draft.recipe,
            draft.inspections,
            leaving=[*leaving, *self.foreign],
            serving_nodes=hold.surveyed.serving_nodes | {container.node for container in self.foreign},
        )
