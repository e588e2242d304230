"""Deploys and outages, from the nodes' histories, which hold those of every controller."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from preheat.deployments.monitoring.series import Point
from preheat.state.records import Event
from preheat.state.replicas import replicas_of
from preheat.state.status.replica import numbered
from preheat.state.survey import Survey

_OUTCOMES = ("deployed", "rolled_back", "failed")
_OUTAGES = ("crashed", "unreachable")


class Outcomes:
    """A history forgets its oldest events, so a count of it could fall. These counts start at `since`."""

    def __init__(self, since: float) -> None:
        self._since = since
        self._counted: dict[tuple[str, str], set[tuple[str, float]]] = defaultdict(set)

    def points(self, surveyed: Survey) -> Iterator[Point]:
        # A replica whose first boot failed has no release that could say whose it is.
        copies = {name for each in surveyed.states for k, name in numbered(surveyed, each).items() if k > 1}
        for service, state in surveyed.states.items():
            if service not in copies and not state.is_trial:
                yield from self._of_a_service(surveyed, service)

    def _of_a_service(self, surveyed: Survey, service: str) -> Iterator[Point]:
        # The first replica's record tells of a deploy that failed on any of them.
        deploys = list(filter(_ends_a_deploy, surveyed.state(service).history))
        for event in deploys:
            self._count(service, service, event)
        for record in replicas_of(surveyed, service):
            for event in (each for each in surveyed.state(record).history if each.outcome in _OUTAGES):
                self._count(service, record, event)
        labels = {"service": service}
        for outcome in _OUTCOMES:
            yield Point("deploys", labels | {"outcome": outcome}, len(self._counted[service, outcome]))
        for cause in _OUTAGES:
            yield Point("outages", labels | {"cause": cause}, len(self._counted[service, cause]))
        for last in deploys[-1:]:
            yield Point("last_deploy_success", labels, last.is_success)
            yield Point("last_deploy_timestamp_seconds", labels, last.at)
            yield Point("last_deploy_downtime_seconds", labels, last.downtime_s)

    def _count(self, service: str, record: str, event: Event) -> None:
        if event.at >= self._since:
            self._counted[service, event.outcome].add((record, event.at))


def _ends_a_deploy(event: Event) -> bool:
    return event.action == "deploy" or (event.outcome == "deployed" and not event.action)
