"""A serve file against all its clusters, without importing Prefect."""

from __future__ import annotations

import contextlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from preheat.errors import Refused
from preheat.placement.request import Request
from preheat.placement.tenants import Tenant
from preheat.preflight.preview import refuse_offline
from preheat.server.listed import Listed, folder_of, read_serve_file, services_of
from preheat.server.sites import Tour, Visit, remember_sites
from preheat.state.shifts import note_shift
from preheat.upkeep.apply.listing import Site, write_listing
from preheat.upkeep.apply.owner import Owner
from preheat.upkeep.apply.proposal import Proposal, propose
from preheat.upkeep.apply.steps import Applied, Step, Wanted


@dataclass(frozen=True)
class Target(Visit):
    """One cluster."""

    proposal: Proposal

    def wanted(self, service: str) -> Wanted | None:
        return next((each for each in self.found.wanted if each.name == service), None)


@dataclass(frozen=True)
class Application:
    owner: Owner
    targets: Sequence[Target]
    warnings: Sequence[str] = ()
    unseen: Sequence[Site] = ()
    """Clusters of its past that did not answer."""

    @property
    def steps(self) -> list[Step]:
        return [step for target in self.targets for step in target.proposal.steps]

    def summary(self) -> Applied:
        """As things are before any step."""
        unchanged, left_alone = list[str](), dict[str, str]()
        for target in self.targets:
            name, busy = target.found.fleet.cluster.name, {step.service for step in target.proposal.steps}
            unchanged += [f"{each.name}@{name}" for each in target.found.wanted if each.name not in busy]
            left_alone |= {f"{service}@{name}": why for service, why in target.proposal.left_alone.items()}
        return Applied(
            outcome="unchanged",
            cluster=", ".join(target.found.fleet.cluster.name for target in self.targets) or None,
            differs=bool(self.steps),
            steps=tuple(self.steps),
            unchanged=tuple(unchanged),
            left_alone=left_alone,
            warnings=tuple(self.warnings),
        )

    def remember(self) -> None:
        """What the file lists, and what it has yet to remove. A removal voids its entry by itself."""
        names = [self._to_remember(target) for target in self.targets]
        used = (target.site for target, own in zip(self.targets, names, strict=True) if own)
        sites = [*used, *self.unseen]
        for target, own in zip(self.targets, names, strict=True):
            found = target.found
            for name in set(found.dropped) - {*own, *found.surveyed.services}:
                note_shift(found.fleet, found.surveyed, name, None)
            if own or found.listings.own:
                write_listing(
                    found.fleet, found.surveyed, self.owner, found.listings.now(found.surveyed, own, sites)
                )
        remember_sites(self.owner, sites)

    @staticmethod
    def _to_remember(target: Target) -> list[str]:
        """A dropped service that was not found may be on a node that did not answer."""
        found = target.found
        going = [s.service for s in target.proposal.steps if s.action == "remove"]
        unseen = [name for name in found.dropped if name not in found.surveyed.services]
        return [*(each.name for each in found.wanted), *going, *(unseen if found.surveyed.unread else ())]


@contextlib.contextmanager
def looked_at(path: Path, now: datetime | None = None) -> Iterator[Application]:
    """Changes nothing. Raises Refused for a mistake in the file, or services that do not fit."""
    config, now = read_serve_file(path), now or datetime.now(UTC)
    services, wanted = services_of(config, path), defaultdict[str, list[Wanted]](list)
    for number, listed in enumerate(services, 1):
        wanted[listed.cluster.name].append(_wanted(path, number, listed))
    named = [Site(cluster=each.entry.cluster, credentials=each.entry.credentials) for each in services]
    with contextlib.ExitStack() as fleets:
        tour = Tour(Owner.of(config, path), folder_of(path), wanted, fleets)
        tour.visit_all([*named, *(Site(cluster=ref) for ref in config.clusters)])
        releases = {release for visit in tour.visits.values() for release in visit.found.releases}
        targets = [
            Target(each.site, each.ref, each.found, propose(each.found, each.connect, now, releases))
            for each in tour.visits.values()
        ]
        yield Application(tour.owner, targets, tour.warnings, tour.unseen)


def _wanted(path: Path, number: int, listed: Listed) -> Wanted:
    assert listed.loaded
    request = Request(listed.loaded, listed.service, listed.entry.nodes)
    try:
        refuse_offline(listed.cluster, request.for_replicas)
    except Refused as error:
        said, hint = (text and text.replace("--nodes", "`nodes`") for text in (str(error), error.hint))
        raise type(error)(f"{path}: services[{number}]: {said}", hint=hint, stage=error.stage) from None
    return Wanted(Tenant(request, listed.hours), listed.recipe, listed.overrides, listed.entry.credentials)
