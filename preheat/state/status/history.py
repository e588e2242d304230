"""What has happened to a service, on all its replicas, and what each of its releases changed."""

from __future__ import annotations

import heapq
from collections.abc import Iterator, Mapping

from preheat.nodes.fleet import Fleet
from preheat.record import Record
from preheat.state.archive import archived_releases
from preheat.state.differences import API_KEY_ENTRY, Difference, between, key_difference
from preheat.state.records import Event, Rejection, Release, ServiceState
from preheat.state.replicas import service_of
from preheat.state.status.replica import numbered
from preheat.state.survey import Survey, survey

Archive = Mapping[str, Release]


class ReplicaEvent(Event):
    replica: int = 1
    changes: tuple[Difference, ...] = ()
    """From the release that served before it. For a failure, what it would have changed."""
    model: str | None = None
    image: str | None = None
    """Both are its release's, and are known only of one that has served."""


class History(Record):
    service: str
    current: str | None
    previous: str | None
    events: tuple[ReplicaEvent, ...]
    rejected: dict[str, Rejection]
    stale: bool = False


def service_history(fleet: Fleet, service: str) -> History:
    surveyed = survey(fleet, hurried=True)
    records = numbered(surveyed, surveyed.known(service_of(surveyed, service)).service).values()
    return history_of(surveyed, service, {name: archived_releases(fleet, surveyed, name) for name in records})


def history_of(surveyed: Survey, name: str, archives: Mapping[str, Archive] | None = None) -> History:
    """`archives` are by record. Without them, only the releases in the records themselves are known."""
    first = surveyed.known(service_of(surveyed, name))
    states = {number: surveyed.state(each) for number, each in numbered(surveyed, first.service).items()}
    histories = [
        _events(state, number, (archives or {}).get(state.service, {})) for number, state in states.items()
    ]
    return History(
        service=first.service,
        current=first.current.id if first.current else None,
        previous=first.previous.id if first.previous else None,
        # Not a sort: each record keeps its own order, whatever the controllers' clocks said.
        events=tuple(heapq.merge(*histories, key=lambda event: event.at)),
        rejected={
            digest: why for state in reversed(states.values()) for digest, why in state.rejected.items()
        },
        stale=any(surveyed.may_be_stale(state.service) for state in states.values()),
    )


def _events(state: ServiceState, replica: int, archive: Archive) -> Iterator[ReplicaEvent]:
    """An event that keeps its own changes is believed. For an older one they are worked out."""
    releases = {release.id: release for release in state.releases} | dict(archive)
    before: Release | None = None
    for event in state.history:
        release = releases.get(event.release or "")
        found = {"changes": _changes(event, before, release)}
        named = {"model": release.plan.model, "image": release.plan.image} if release else {}
        yield ReplicaEvent.model_validate(found | event.model_dump() | named | {"replica": replica})
        before = release if event.is_success else before


def _changes(event: Event, before: Release | None, after: Release | None) -> tuple[Difference, ...]:
    """A rollback archives its release again under that day's key, so only the event can tell of the key."""
    key = key_difference(event.key_change)
    if not (event.is_success and before and after) or before.id == after.id:
        return key
    return (*key, *(each for each in between(before, after) if each.what != API_KEY_ENTRY))
