"""What each serve file listed when it was last applied. Every node of the cluster keeps a copy."""

from __future__ import annotations

import time
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from preheat.agent.store import files
from preheat.errors import PreheatError
from preheat.nodes.fleet import Fleet, attempts
from preheat.nodes.node import Node
from preheat.planning.names import slug
from preheat.record import Record
from preheat.state.shifts import answering
from preheat.state.survey import Survey
from preheat.upkeep.apply.owner import Owner


class Site(Record):
    """A cluster, as a serve file names it."""

    cluster: str
    credentials: str | None = None


class Listing(Record):
    format: int = 1
    owner: str
    places: tuple[str, ...]
    at: float
    services: dict[str, float | None]
    """For each, when its name was last removed. If it is removed again, the next of that name is not ours."""
    sites: tuple[Site, ...] = ()
    """The file's clusters, so that one which it drops can be found from another."""


@dataclass(frozen=True)
class Listings:
    owner: Owner
    own: Listing | None
    others: tuple[Listing, ...]

    @classmethod
    def of(cls, owner: Owner, copies: Iterable[Listing]) -> Listings:
        newest = {each.owner: each for each in sorted(copies, key=lambda each: each.at)}
        return cls(owner, newest.pop(owner.identity, None), tuple(newest.values()))

    def dropped(self, surveyed: Survey, listed: Collection[str]) -> list[str]:
        """Those that the file once listed and no longer does."""
        return [name for name in (_still(self.own, surveyed) if self.own else ()) if name not in listed]

    def also_listing(self, surveyed: Survey, service: str) -> list[str]:
        """The other files. This one is not among them for having had another name before."""
        taken_over = self.own.services if self.own else {}
        return [
            each.owner
            for each in self.others
            if service in _still(each, surveyed)
            and not (service in taken_over and self.own and _is_forerunner(each, self.own))
        ]

    def now(self, surveyed: Survey, services: Iterable[str], sites: Sequence[Site]) -> Listing:
        """It is later than the last, whatever this controller's clock says."""
        return Listing(
            owner=self.owner.identity,
            places=self.owner.places,
            at=max(time.time(), self.own.at + 1 if self.own else 0),
            services=_removals(surveyed, services),
            sites=tuple(sites),
        )


def read_listings(fleet: Fleet, surveyed: Survey, owner: Owner) -> Listings:
    """One that is damaged is left out, so that nothing is removed on its word."""
    found = attempts(answering(fleet, surveyed), lambda node: _read(fleet, node))
    copies = []
    for text in (text for texts in found if isinstance(texts, dict) for text in texts.values()):
        with suppress(ValueError):
            copies.append(Listing.model_validate_json(text))
    return Listings.of(owner, copies)


def write_listing(fleet: Fleet, surveyed: Survey, owner: Owner, listing: Listing) -> None:
    """Raises if no node takes it."""

    def write(node: Node) -> None:
        path, text = f"{_folder(fleet, node)}/{owner.key}.json", listing.model_dump_json()
        node.remote(files.write_record, payload=text.encode())(path, f"{node.data_dir}/reserve")

    outcomes = attempts(answering(fleet, surveyed), write)
    if all(outcomes):
        raise next(filter(None, outcomes), PreheatError(f"no node of {fleet.cluster.name} answers"))


def _is_forerunner(other: Listing, own: Listing) -> bool:
    return other.at < own.at and other.places[0] in own.places


def _still(listing: Listing, surveyed: Survey) -> list[str]:
    now = _removals(surveyed, listing.services)
    return [name for name, removal in listing.services.items() if now[name] == removal]


def _removals(surveyed: Survey, services: Iterable[str]) -> Mapping[str, float | None]:
    removals = {name: surveyed.state(name).removal for name in services}
    return {name: removal.at if removal else None for name, removal in removals.items()}


def _read(fleet: Fleet, node: Node) -> dict[str, str]:
    return node.remote(files.read)(_folder(fleet, node), "*.json")


def _folder(fleet: Fleet, node: Node) -> str:
    return f"{node.data_dir}/listings/{slug(fleet.cluster.name)}"
