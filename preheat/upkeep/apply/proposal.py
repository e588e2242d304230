"""What it would take to make one cluster match a serve file. It changes nothing."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime

from preheat.errors import PreheatError
from preheat.nodes.fleet import Fleet
from preheat.placement.tenants import Places
from preheat.placement.together import Arrangement, arrange, room_of
from preheat.state.replicas import service_of
from preheat.state.shifts import Shift, Staged
from preheat.state.survey import Survey
from preheat.upkeep.apply.comparing import Comparison
from preheat.upkeep.apply.listing import Listings
from preheat.upkeep.apply.steps import Step, Wanted, in_order

Connect = Callable[[str | None], Fleet]
"""To the cluster, with a credentials block. Each service has secrets of its own."""


@dataclass(frozen=True)
class Found:
    """A cluster as it was looked at."""

    fleet: Fleet
    surveyed: Survey
    listings: Listings
    wanted: Sequence[Wanted]

    @property
    def dropped(self) -> list[str]:
        return self.listings.dropped(self.surveyed, [each.name for each in self.wanted])

    @property
    def releases(self) -> set[str]:
        """The ids of the listed services' current releases."""
        return {current.id for each in self.wanted if (current := self.surveyed.state(each.name).current)}


@dataclass(frozen=True)
class Proposal:
    steps: Sequence[Step]
    left_alone: dict[str, str] = field(default_factory=dict)
    staying: Collection[str] = ()
    """The services that keep the room which they hold."""
    staged: dict[str, Staged] = field(default_factory=dict)


def propose(found: Found, connect: Connect, now: datetime, listed_releases: Collection[str] = ()) -> Proposal:
    """`listed_releases` are those of all the file's clusters. Raises Refused if the services do not fit."""
    left_alone = dict(_left_alone(found, listed_releases))
    steps = list(_removals(found, left_alone))
    compared = {}
    for wanted in found.wanted:
        each = _comparison(found, wanted, now)
        if error := each.obstacle:
            steps.append(each.blocked(error))
        else:
            compared[wanted.name] = each
            steps += each.stops()
    leaving = [step.service for step in steps if step.action != "blocked"]
    arranged = _arranged(found, list(compared.values()), leaving)
    credentials = {each.name: each.credentials for each in found.wanted}
    for name, places in (arranged.staying | arranged.placed).items():
        with connect(credentials[name]) as fleet:
            step = _step(fleet, compared[name], places)
        if name in arranged.vacating and step and step.action == "deploy":
            steps.append(compared[name].vacating())
        steps += filter(None, [step])
    staged = {name: each.staged for name, each in compared.items() if each.staged}
    return Proposal(in_order(steps, arranged), left_alone, arranged.staying.keys(), staged)


def _comparison(found: Found, wanted: Wanted, now: datetime) -> Comparison:
    staged = Shift.read(found.fleet, found.surveyed, wanted.name).staged
    tenant = replace(wanted.tenant, preferred=staged.nodes if staged else ())
    return Comparison(found.fleet.cluster.name, found.surveyed, tenant, now, staged)


def _arranged(found: Found, compared: Sequence[Comparison], leaving: Collection[str]) -> Arrangement:
    if not (tenants := [each.tenant for each in compared]):
        return Arrangement({})
    return arrange(room_of(found.fleet, found.surveyed, tenants[0].request), found.surveyed, tenants, leaving)


def _step(fleet: Fleet, compared: Comparison, places: Places) -> Step | None:
    try:
        return compared.step(places, *compared.changes(fleet, places))
    except PreheatError as error:
        error.message = fleet.secrets.scrub(error.message)
        return compared.blocked(error)


def _removals(found: Found, left_alone: Collection[str]) -> Iterator[Step]:
    surveyed = found.surveyed
    for name in found.dropped:
        if name not in left_alone and (name in surveyed.services or surveyed.damage_to(name)):
            state = surveyed.state(name)
            yield Step(
                action="remove",
                service=name,
                cluster=found.fleet.cluster.name,
                reason="the file no longer lists it",
                nodes=state.nodes,
                restarts=state.serving is not None,
            )


def _left_alone(found: Found, listed_releases: Collection[str]) -> Iterator[tuple[str, str]]:
    surveyed, listed, dropped = found.surveyed, {each.name for each in found.wanted}, found.dropped
    for name in surveyed.services:
        state = surveyed.state(name)
        if name in listed or state.is_trial or state.is_removed or service_of(surveyed, name) != name:
            continue
        if others := found.listings.also_listing(surveyed, name):
            yield name, f"it is listed by {' and '.join(others)}"
        elif state.current and state.current.id in listed_releases:
            yield name, "the file lists it under another name of this cluster"
        elif name not in dropped:
            yield name, "no apply of this file has listed it"
