"""What has happened to a service, on all its replicas."""

from __future__ import annotations

import heapq

from preheat.nodes.fleet import Fleet
from preheat.record import Record
from preheat.state.records import Event, Rejection
from preheat.state.replicas import service_of
from preheat.state.status.replica import numbered
from preheat.state.survey import Survey, survey


class ReplicaEvent(Event):
    replica: int = 1


class History(Record):
    service: str
    current: str | None
    previous: str | None
    events: tuple[ReplicaEvent, ...]
    rejected: dict[str, Rejection]
    stale: bool = False


def service_history(fleet: Fleet, service: str) -> History:
    return history_of(survey(fleet, hurried=True), service)


def history_of(surveyed: Survey, name: str) -> History:
    first = surveyed.known(service_of(surveyed, name))
    states = {number: surveyed.state(each) for number, each in numbered(surveyed, first.service).items()}
    histories = [
        [ReplicaEvent(**event.model_dump() | {"replica": number}) for event in state.history]
        for number, state in states.items()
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
