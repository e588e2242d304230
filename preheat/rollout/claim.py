"""What a deploy claims: its nodes, and whatever must leave them."""

from __future__ import annotations

import functools

from preheat.nodes.fleet import Fleet
from preheat.placement.choice import choose_nodes, displaced
from preheat.placement.request import Request
from preheat.preflight.checklist import Preflight
from preheat.preflight.preview import Preview
from preheat.ranks.takeover import find_containers
from preheat.rollout.admission import refuse_dropping_the_key, refuse_unrecorded, refuse_without_way_back
from preheat.state.hold import Hold
from preheat.state.records import ForeignContainer
from preheat.state.survey import Survey


def nodes_for(fleet: Fleet, request: Request, seen: Survey) -> tuple[str, ...]:
    """A takeover goes to the nodes where its containers run."""
    state = seen.state(request.name)
    reachable = fleet.nodes(name for name in fleet.cluster.node_names if name not in seen.unreachable)
    foreign = find_containers(reachable, request.takeover if reachable and not state.journal else ())
    nodes = choose_nodes(fleet.cluster, seen, request, [container.node for container in foreign])
    displaced(seen, request.name, nodes, request.replace)
    return nodes


class Claim:
    def __init__(self, hold: Hold, request: Request, draft: Preview) -> None:
        self._hold, self._request, self._draft = hold, request, draft
        self.others = displaced(hold.seen, request.name, hold.wanted, request.replace)
        self._guarded = () if request.force else (request.name, *self.others)
        refuse_dropping_the_key(hold.state(), draft.plan)
        for name in self._guarded:
            refuse_unrecorded(hold.seen, name)

    def require_way_back(self) -> None:
        """Checked after the prefetch, which may have mended files that both releases use."""
        for name in self._guarded:
            if old := self._hold.state(name).serving:
                refuse_without_way_back(self._hold.fleet, self._hold.seen, old)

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
        leaving = [unit for name in (hold.service, *self.others) for unit in hold.seen.units_of(name)]
        return Preflight(
            hold.fleet,
            draft.plan,
            draft.pins,
            self._request.recipe,
            draft.inspections,
            leaving=[*leaving, *self.foreign],
            serving_nodes=hold.seen.serving_nodes | {container.node for container in self.foreign},
        )
