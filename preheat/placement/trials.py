"""Where a tuning trial goes: on GPUs that it has to itself, of the type that the other trials had."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property

from preheat.errors import Refused
from preheat.nodes.fleet import Fleet
from preheat.placement.deciding import Placing
from preheat.placement.place import place_privately
from preheat.planning.allocation import Allocation, allocation_of
from preheat.planning.allocator.room import Claim, Room, in_the_way_of
from preheat.state.holdings import held_by
from preheat.state.replicas import service_of


@dataclass(frozen=True)
class TrialPlacing(Placing):
    """`placed` are the trials that run. Unless it is `beside` what serves, it may displace that."""

    like: str = ""
    gone: Collection[str] = ()
    """The records whose claims do not count: the search's own, and those that it has stopped."""

    @property
    def _model_node(self) -> str:
        return self.like

    @cached_property
    def claims(self) -> list[Claim]:
        """A neighbour on a part of the same GPU would spoil the measurement, and be slowed by it."""
        surveyed = self.surveyed
        states = [surveyed.state(name) for name in surveyed.services if name not in self.gone]
        # A switch that has not ended is for its own service's next run to settle.
        unsettled = {name for each in states if each.pending for name in (each.service, *each.to_restore)}
        held = [
            Claim(state.service, allocation, firm=state.service in unsettled)
            for state in states
            for allocation in (
                *held_by(self.cluster, surveyed, state.service),
                *([allocation_of(state.pending.plan)] if state.pending else []),
            )
        ]
        return [replace(claim, allocation=_whole_gpus(claim.allocation)) for claim in (*held, *self.placed)]

    @property
    def displacing(self) -> TrialPlacing:
        return replace(self, beside=False, request=replace(self.request, replace=True))

    def in_the_way(self, allocation: Allocation) -> tuple[str, ...]:
        going = in_the_way_of(allocation, Room(self.cluster, self.claims))
        return tuple(dict.fromkeys(claim.record for claim in going))


def place_trial(fleet: Fleet, placing: TrialPlacing, ports_from: int) -> Allocation:
    """On free GPUs if there are any. A service is displaced only if asked, and while no trial runs."""
    try:
        return place_privately(fleet, placing, ports_from)
    except Refused:
        if placing.placed or placing.request.avoid:
            raise
    allocation = place_privately(fleet, placing.displacing, ports_from)
    going = (service_of(placing.surveyed, name) for name in placing.in_the_way(allocation))
    if (services := " and ".join(dict.fromkeys(going))) and not placing.request.replace:
        raise Refused(
            f"no GPUs are free for a trial, which would need those of {services}",
            stage="lock",
            hint=f"Pass --replace to stop {services} for the whole search. It is started again at the end.",
        )
    return allocation


def _whole_gpus(allocation: Allocation) -> Allocation:
    shares = (share.model_copy(update={"gpu_memory_gb": None}) for share in allocation.shares)
    return Allocation(shares=tuple(shares))
