from datetime import datetime

import pytest

from preheat.spec.window import Window


@pytest.mark.parametrize(
    ("text", "zone", "now", "opens"),
    [
        ("02:00-05:00", "UTC", "2026-03-04T03:00Z", None),
        ("02:00-05:00", "UTC", "2026-03-04T02:00Z", None),
        ("02:00-05:00", "UTC", "2026-03-04T01:59Z", "2026-03-04T02:00Z"),
        ("02:00-05:00", "UTC", "2026-03-04T05:00Z", "2026-03-05T02:00Z"),
        ("22:00-04:00", "UTC", "2026-03-04T03:00Z", None),
        ("Sat 22:00-04:00", "UTC", "2026-03-08T03:00Z", None),
        ("Sat 22:00-04:00", "UTC", "2026-03-07T03:00Z", "2026-03-07T22:00Z"),
        ("Fri-Mon 1:00 - 2:00", "UTC", "2026-03-03T01:30Z", "2026-03-06T01:00Z"),
        ("sat, sun 00:00-24:00", "UTC", "2026-03-08T23:59Z", None),
        ("02:00-05:00", "Asia/Tokyo", "2026-03-04T03:00Z", "2026-03-04T17:00Z"),
        # The clocks skip from 02:00 to 03:00 that night.
        ("02:00-05:00", "Europe/Paris", "2026-03-29T00:00Z", "2026-03-29T01:00Z"),
    ],
)
def test_a_window_says_when_it_next_opens(text, zone, now, opens):
    found = Window.parse(text, zone).next_opening(datetime.fromisoformat(now))
    assert (found and found.timestamp()) == (opens and datetime.fromisoformat(opens).timestamp())


@pytest.mark.parametrize(
    ("text", "problem"),
    [("nightly", "not a window"), ("02:00-25:00", "25:00"), ("Caturday 02:00-03:00", "not a day")],
)
def test_a_mistaken_window_names_its_mistake(text, problem):
    with pytest.raises(ValueError, match=problem):
        Window.parse(text)
