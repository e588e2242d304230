"""The hours of the week in which a service should run."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, time, timedelta
from typing import Self
from zoneinfo import ZoneInfo

from preheat.spec.window import Window, time_zone

_MINUTE = timedelta(minutes=1)
_DAY = 24 * 60
_WEEK = 7 * _DAY


@dataclass(frozen=True)
class Hours:
    """They go by the wall clock, so two that do not overlap on paper never do, even when clocks change."""

    minutes: frozenset[int]
    """Counted from midnight before Monday."""
    zone: ZoneInfo

    @classmethod
    def parse(cls, text: str, zone: str = "UTC") -> Self:
        """One window, or several with `;` between them."""
        windows = [Window.parse(part) for part in text.split(";")]
        return cls(frozenset(minute for each in windows for minute in _minutes(each)), time_zone(zone))

    def overlaps(self, other: Hours) -> bool:
        return not self.minutes.isdisjoint(other.minutes)

    def is_open(self, now: datetime) -> bool:
        # While an hour is repeated, the clock is taken to stand still.
        while (local := now.astimezone(self.zone)).fold:
            now = now.astimezone(UTC) - _MINUTE
        return local.weekday() * _DAY + _minute_of(local.time()) in self.minutes

    def last_edge(self, now: datetime) -> datetime | None:
        """When they last opened or closed. None if they are always open."""
        before = self._nearest_unlike(now, -_MINUTE)
        return before and (before + _MINUTE).astimezone(self.zone)

    def next_edge(self, now: datetime) -> datetime | None:
        after = self._nearest_unlike(now, _MINUTE)
        return after and after.astimezone(self.zone)

    @property
    def edge_times(self) -> Sequence[time]:
        """The times of day at which they open or close, on any day."""
        edges = self.minutes ^ {(minute + 1) % _WEEK for minute in self.minutes}
        return sorted({time(*divmod(minute % _DAY, 60)) for minute in edges})

    def _nearest_unlike(self, now: datetime, step: timedelta) -> datetime | None:
        """It looks two weeks out, as a change of clocks can swallow one week's window."""
        start, is_open = now.astimezone(UTC).replace(second=0, microsecond=0), self.is_open(now)
        moments = (start + step * count for count in range(1, 2 * _WEEK + _DAY))
        return next((moment for moment in moments if self.is_open(moment) != is_open), None)


def coincide(one: Hours | None, other: Hours | None) -> bool:
    """None stands for a service that always runs."""
    return one is None or other is None or one.overlaps(other)


def _minutes(window: Window) -> list[int]:
    opens = _minute_of(window.opens)
    length = (_minute_of(window.closes) - opens) % _DAY or _DAY
    return [(day * _DAY + opens + step) % _WEEK for day in window.days for step in range(length)]


def _minute_of(clock: time) -> int:
    return clock.hour * 60 + clock.minute
