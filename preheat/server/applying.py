"""A serve file against all its clusters, without importing Prefect."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

from pydantic import TypeAdapter

from preheat.agent.store.files import write_atomically
from preheat.errors import InputError, PreheatError, Refused
from preheat.nodes.fleet import Fleet
from preheat.placement.request import Request
from preheat.placement.tenants import Tenant
from preheat.preflight.preview import refuse_offline
from preheat.server.listed import Listed, beside, folder_of, read_serve_file, services_of
from preheat.server.stored import find_cluster, find_secrets
from preheat.spec.cluster import Cluster
from preheat.spec.home import preheat_home
from preheat.state.survey import survey
from preheat.upkeep.apply.listing import Site, read_listings, write_listing
from preheat.upkeep.apply.owner import Owner
from preheat.upkeep.apply.proposal import Found, Proposal, propose
from preheat.upkeep.apply.steps import Applied, Step, Wanted
from preheat.upkeep.shifts import answering, note_shift

_SITES = TypeAdapter(list[Site])


@dataclass(frozen=True)
class Target:
    """One cluster."""

    site: Site
    ref: str
    """What its flows are given."""
    found: Found
    proposal: Proposal

    def wanted(self, service: str) -> Wanted | None:
        return next((each for each in self.found.wanted if each.name == service), None)


@dataclass(frozen=True)
class Application:
    owner: Owner
    targets: Sequence[Target]
    now: datetime
    warnings: Sequence[str] = ()
    unseen: Sequence[Site] = field(default=())
    """Clusters of its past that did not answer."""

    @property
    def steps(self) -> list[Step]:
        return [step for target in self.targets for step in target.proposal.steps]

    def summary(self) -> Applied:
        """As things are before any step."""
        unchanged, left_alone = [], {}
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
        with contextlib.suppress(OSError):
            write_atomically(str(_sites_file(self.owner)), _SITES.dump_json(sites))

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
    services, owner = services_of(config, path), Owner.of(config, path)
    wanted = [(listed, _wanted(path, number, listed)) for number, listed in enumerate(services, 1)]
    sites = [Site(cluster=each.entry.cluster, credentials=each.entry.credentials) for each in services]
    sites += [Site(cluster=ref) for ref in config.clusters]
    named, seen, unseen, warnings = len(sites), {}, [], []
    sites += _remembered_sites(owner)
    with contextlib.ExitStack() as fleets:
        # The list grows, as each cluster may tell of others that the file once had.
        for number, site in enumerate(sites):
            ref = beside(folder_of(path), site.cluster)
            try:
                cluster = find_cluster(ref)
                if cluster.name in seen:
                    continue
                fleet = fleets.enter_context(_connect(cluster, ref, site.credentials))
                found = _found(
                    fleet, owner, [each for its, each in wanted if its.cluster.name == cluster.name]
                )
            except PreheatError as error:
                if number < named:
                    raise
                if site not in (*unseen, *sites[:number]):
                    warnings.append(f"what the file once listed on {site.cluster} is left as it is: {error}")
                    unseen += [] if isinstance(error, InputError) else [site]
                continue
            seen[cluster.name] = (site, ref, found)
            sites += [
                each for each in (found.listings.own.sites if found.listings.own else ()) if each not in sites
            ]
        releases = {release for _, _, found in seen.values() for release in found.releases}
        targets = [
            Target(
                site,
                ref,
                found,
                propose(found, functools.partial(_connect, found.fleet.cluster, ref), now, releases),
            )
            for site, ref, found in seen.values()
        ]
        yield Application(owner, targets, now, warnings, unseen)


def _wanted(path: Path, number: int, listed: Listed) -> Wanted:
    assert listed.loaded
    request = Request(listed.loaded, listed.service, listed.entry.nodes)
    try:
        refuse_offline(listed.cluster, request.for_replicas)
    except Refused as error:
        raise type(error)(
            f"{path}: services[{number}]: {error}", hint=error.hint, stage=error.stage
        ) from None
    return Wanted(Tenant(request, listed.hours), listed.recipe, listed.overrides, listed.entry.credentials)


def _connect(cluster: Cluster, ref: str, credentials: str | None) -> Fleet:
    return Fleet(cluster, find_secrets(credentials, cluster), ref)


def _found(fleet: Fleet, owner: Owner, wanted: Sequence[Wanted]) -> Found:
    surveyed = survey(fleet)
    if not answering(fleet, surveyed):
        error = next(iter(surveyed.unreachable.values()))
        raise Refused(f"no node of {fleet.cluster.name} answers: {error}", hint=error.hint)
    return Found(fleet, surveyed, read_listings(fleet, surveyed, owner), wanted)


def _remembered_sites(owner: Owner) -> list[Site]:
    """Only where to look. What may be removed there is for the nodes to say."""
    with contextlib.suppress(OSError, ValueError):
        return _SITES.validate_json(_sites_file(owner).read_bytes())
    return []


def _sites_file(owner: Owner) -> Path:
    return preheat_home() / "applied" / f"{owner.key}.json"
