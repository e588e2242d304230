"""Whether a service needs a run, and when: the decisions of `preheat serve` between runs. Pure."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

from preheat.state.condition import judge
from preheat.state.replicas import wanted_replicas
from preheat.state.survey import Survey
from preheat.upkeep.supervision import Verdict, verdict_on

Concerns = Mapping[str, float | None]
"""Each reason for a run, with the time of its next attempt if a backoff names one.

The same trouble is always given in the same words.
"""

_LONGEST_WAIT_S = 600.0
# Trouble that keeps changing, such as a link that flaps, gets this many runs at once in that time.
_BURST = 5


@dataclass(frozen=True)
class Glance:
    """What the records, the leases and the ranks say of a service, with no request sent."""

    outages: frozenset[str] = frozenset()
    is_locked: bool = False
    versions: tuple[int, ...] = ()
    """Of its replicas' records."""


def glance_at(surveyed: Survey, service: str) -> Glance:
    names = wanted_replicas(surveyed, service) or [service]
    state = surveyed.state(service)
    verdict, _ = verdict_on(surveyed, judge(surveyed, service), state.nodes)
    is_locked = verdict is Verdict.LOCKED
    outages = () if is_locked else filter(None, (outage_in(surveyed, name) for name in names))
    return Glance(frozenset(outages), is_locked, tuple(surveyed.state(name).seq for name in names))


def outage_in(surveyed: Survey, record: str) -> str | None:
    """Only what cannot wait for the next check. An interrupted run's operator may be about to try again."""
    found = judge(surveyed, record)
    verdict, _ = verdict_on(surveyed, found, found.state.nodes)
    if verdict is Verdict.UNREACHABLE:
        return f"{record} has no answer from {', '.join(filter(surveyed.trouble_with, found.state.nodes))}"
    if verdict not in (Verdict.DOWN, Verdict.INTERRUPTED) or not found.is_down:
        return None
    # The others follow the first that dies, which is no new outage. One after a relaunch is.
    launched = max((rank.unit.started_at or 0 for rank in found.ranks if rank.unit), default=0)
    return f"{record} has lost a rank since its launch at {launched:.3f}"


@dataclass(frozen=True)
class Handled:
    """What the runs so far were started for."""

    concerns: frozenset[str] = frozenset()
    starts: tuple[float, ...] = ()
    ended_at: float = 0
    failures: int = 0
    """How many runs in a row have failed."""
    is_checked: bool = True
    """Whether the service has been checked since the last run ended."""

    def started(self, concerns: Concerns, now: float) -> Self:
        failures = self.failures if self.concerns.issuperset(concerns) else 0
        starts = (*self.starts, now)[-_BURST:]
        return replace(self, concerns=self.concerns.union(concerns), starts=starts, failures=failures)

    def ended(self, now: float, *, failed: bool) -> Self:
        return replace(self, ended_at=now, failures=self.failures + 1 if failed else 0, is_checked=False)

    def checked(self, concerns: Concerns) -> Self:
        """What is gone is news if it returns."""
        return replace(self, concerns=self.concerns.intersection(concerns), is_checked=True)


def is_run_due(concerns: Concerns, handled: Handled, first_wait_s: float, now: float) -> bool:
    """New trouble gets a run at once. What outlasts its run gets another after a wait that doubles."""
    rested = now - handled.ended_at
    is_flapping = len(handled.starts) >= _BURST and now - handled.starts[0] < _LONGEST_WAIT_S
    doubled = first_wait_s * 2 ** min(max(handled.failures - 1, 0), 10)
    wait = min(doubled, max(first_wait_s, _LONGEST_WAIT_S))

    def is_due(concern: str, next_attempt: float | None) -> bool:
        if concern not in handled.concerns:
            return not is_flapping or rested >= first_wait_s
        if not handled.is_checked:
            return False
        return now >= next_attempt if next_attempt and next_attempt > handled.ended_at else rested >= wait

    return any(is_due(*each) for each in concerns.items())
