"""Finding the clusters that a serve file names, and those that it once did."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import TypeAdapter

from preheat.agent.store.files import write_atomically
from preheat.errors import InputError, PreheatError, Refused
from preheat.nodes.fleet import Fleet
from preheat.server.listed import beside
from preheat.server.stored import find_cluster, find_secrets
from preheat.spec.cluster import Cluster
from preheat.spec.home import preheat_home
from preheat.state.shifts import answering
from preheat.state.survey import survey
from preheat.upkeep.apply.listing import Site, read_listings
from preheat.upkeep.apply.owner import Owner
from preheat.upkeep.apply.proposal import Found
from preheat.upkeep.apply.steps import Wanted

_SITES = TypeAdapter(list[Site])


@dataclass(frozen=True)
class Visit:
    site: Site
    ref: str
    """What the cluster's flows are given."""
    found: Found

    def connect(self, credentials: str | None) -> Fleet:
        return _connect(self.found.fleet.cluster, self.ref, credentials)


@dataclass
class Tour:
    owner: Owner
    folder: Path
    wanted: Mapping[str, Sequence[Wanted]]
    """By the cluster's name."""
    fleets: contextlib.ExitStack
    visits: dict[str, Visit] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    unseen: list[Site] = field(default_factory=list)
    """Clusters of the file's past that did not answer."""

    def visit_all(self, named: Sequence[Site]) -> None:
        """Trouble with one that the file names is raised. With one of its past, it is a warning."""
        for site in named:
            self._visit(site)
        tried = list(named)
        while former := [site for site in self._known() if site not in tried]:
            tried.append(site := former[0])
            try:
                self._visit(site)
            except PreheatError as error:
                self.warnings.append(f"what the file once listed on {site.cluster} is left as it is: {error}")
                self.unseen += [] if isinstance(error, InputError) else [site]
        if not tried:
            self.warnings.append("the file names no cluster, so none was looked at; `clusters` can name one")

    def _known(self) -> list[Site]:
        listings = filter(None, (visit.found.listings.own for visit in self.visits.values()))
        return [*_remembered(self.owner), *(site for listing in listings for site in listing.sites)]

    def _visit(self, site: Site) -> None:
        cluster = find_cluster(ref := beside(self.folder, site.cluster))
        if cluster.name in self.visits:
            return
        fleet = self.fleets.enter_context(_connect(cluster, ref, site.credentials))
        surveyed = survey(fleet)
        if not answering(fleet, surveyed):
            error = next(iter(surveyed.unreachable.values()))
            raise Refused(f"no node of {cluster.name} answers: {error}", hint=error.hint)
        listings = read_listings(fleet, surveyed, self.owner)
        found = Found(fleet, surveyed, listings, self.wanted.get(cluster.name, ()))
        self.visits[cluster.name] = Visit(site, ref, found)


def remember_sites(owner: Owner, sites: list[Site]) -> None:
    """Only where to look, for a file that names none. What may be removed is for the nodes to say."""
    with contextlib.suppress(OSError):
        write_atomically(str(_file(owner)), _SITES.dump_json(sites))


def _remembered(owner: Owner) -> list[Site]:
    with contextlib.suppress(OSError, ValueError):
        return _SITES.validate_json(_file(owner).read_bytes())
    return []


def _file(owner: Owner) -> Path:
    return preheat_home() / "applied" / f"{owner.key}.json"


def _connect(cluster: Cluster, ref: str, credentials: str | None) -> Fleet:
    return Fleet(cluster, find_secrets(credentials, cluster), ref)
