"""The hours in which a service may be restarted."""

from __future__ import annotations

import re
from dataclasses import dataclass
from datetime import datetime, time, timedelta
from typing import Self
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

_DAYS = ("mon", "tue", "wed", "thu", "fri", "sat", "sun")
_FORM = re.compile(r"(?:([a-z][a-z, -]*?)\s+)?(\d{1,2}):(\d\d)\s*-\s*(\d{1,2}):(\d\d)")


@dataclass(frozen=True)
class Window:
    """One that passes midnight belongs to the day on which it opens."""

    days: frozenset[int]
    opens: time
    closes: time
    zone: ZoneInfo

    @classmethod
    def parse(cls, text: str, zone: str = "UTC") -> Self:
        form = _FORM.fullmatch(text.strip().lower())
        if not form:
            raise ValueError(f'{text!r} is not a window; write "02:00-05:00" or "Sat,Sun 22:00-04:00"')
        opens, closes = _clock(form[2], form[3]), _clock(form[4], form[5])
        return cls(_days(form[1] or "mon-sun"), opens, closes, time_zone(zone))

    def next_opening(self, now: datetime) -> datetime | None:
        """None while it is open."""
        today = now.astimezone(self.zone).date()
        for day in (today + timedelta(days=offset) for offset in range(-1, 8)):
            last_day = day if self.closes > self.opens else day + timedelta(days=1)
            opens = datetime.combine(day, self.opens, self.zone)
            closes = datetime.combine(last_day, self.closes, self.zone)
            if day.weekday() in self.days and now.timestamp() < closes.timestamp():
                return opens if now.timestamp() < opens.timestamp() else None
        raise AssertionError("a window opens at least once a week")


def time_zone(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise ValueError(f'{name!r} is not a time zone; write one like "UTC" or "Europe/Paris"') from None


def _clock(hour: str, minute: str) -> time:
    if (hour, minute) == ("24", "00"):
        return time(0)
    if int(hour) > 23 or int(minute) > 59:
        raise ValueError(f"{hour}:{minute} is not a time of day")
    return time(int(hour), int(minute))


def _days(text: str) -> frozenset[int]:
    days: set[int] = set()
    for part in text.replace(" ", "").split(","):
        ends = part.split("-")
        if len(ends) > 2 or not set(ends) <= set(_DAYS):
            raise ValueError(f"{part!r} is not a day or a range of days; write Mon, Tue and so on")
        first, last = _DAYS.index(ends[0]), _DAYS.index(ends[-1])
        days.update((first + step) % 7 for step in range((last - first) % 7 + 1))
    return frozenset(days)
