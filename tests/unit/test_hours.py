from datetime import datetime

import pytest

from preheat.spec.hours import Hours
from preheat.state.records import Event, Removal, ServiceState
from preheat.state.shifts import Shift, Staged
from preheat.upkeep.shifts import Due, due

at = datetime.fromisoformat
NIGHTS = "Mon-Fri 20:00-08:00; Sat,Sun 00:00-24:00"


@pytest.mark.parametrize(
    ("text", "zone", "now", "is_open", "since", "until"),
    [
        ("08:00-20:00", "UTC", "2026-03-04T08:00Z", True, "2026-03-04T08:00Z", "2026-03-04T20:00Z"),
        ("08:00-20:00", "UTC", "2026-03-04T20:00:30Z", False, "2026-03-04T20:00Z", "2026-03-05T08:00Z"),
        ("08:00-20:00", "Asia/Tokyo", "2026-03-04T00:00Z", True, "2026-03-03T23:00Z", "2026-03-04T11:00Z"),
        # Windows that touch are one.
        (NIGHTS, "UTC", "2026-03-08T12:00Z", True, "2026-03-06T20:00Z", "2026-03-09T00:00Z"),
        ("00:00-24:00", "UTC", "2026-03-04T12:00Z", True, None, None),
        # The clocks skip from 02:00 to 03:00, and so the edge is when they do.
        ("02:30-09:00", "Europe/Paris", "2026-03-29T01:10Z", True, "2026-03-29T01:00Z", "2026-03-29T07:00Z"),
        # It is 02:10 for the second time.
        ("02:30-09:00", "Europe/Paris", "2026-10-25T01:10Z", True, "2026-10-25T00:30Z", "2026-10-25T08:00Z"),
        ("09:00-02:30", "Europe/Paris", "2026-10-25T01:10Z", False, "2026-10-25T00:30Z", "2026-10-25T08:00Z"),
    ],
)
def test_hours_know_their_edges(text, zone, now, is_open, since, until):
    hours, now = Hours.parse(text, zone), at(now)
    edges = [edge and edge.timestamp() for edge in (hours.last_edge(now), hours.next_edge(now))]
    assert (hours.is_open(now), edges) == (
        is_open,
        [each and at(each).timestamp() for each in (since, until)],
    )


@pytest.mark.parametrize(
    ("one", "other", "overlap"),
    [
        ("08:00-20:00", "20:00-08:00", False),
        ("08:00-20:01", "20:00-08:00", True),
        ("Mon-Fri 08:00-20:00", NIGHTS, False),
        ("Sun 22:00-02:00", "Mon 01:00-03:00", True),
        ("Sat 22:00-02:00", "Mon 01:00-03:00", False),
    ],
)
def test_hours_overlap_if_they_share_a_minute(one, other, overlap):
    assert Hours.parse(one).overlaps(Hours.parse(other)) is overlap


def on(day, clock):
    return at(f"2026-03-0{day}T{clock}Z").timestamp()


def stopped(when):
    return ServiceState(service="chat", history=(Event(at=when, outcome="stopped", by="someone"),))


RUNS = ServiceState.model_construct(service="chat", desired="running", current=object())
NEW = ServiceState(service="chat")
REMOVED = ServiceState(service="chat", removal=Removal(at=1, by="someone"))
PARKED = Shift(at=on(3, "20:01"), active=False)
OPENED = Shift(at=on(4, "08:05"), active=True)
STAGED = PARKED.model_copy(update={"staged": Staged.model_construct()})


@pytest.mark.parametrize(
    ("case", "clock", "shift", "state", "wanted"),
    [
        ("its hours begin", "08:00", PARKED, stopped(on(3, "20:00")), Due.START),
        ("serve was down across the edge", "15:00", PARKED, stopped(on(3, "20:00")), Due.START),
        ("it has never been deployed", "15:00", Shift(), NEW, Due.START),
        ("it is not deployed outside its hours", "21:00", Shift(), NEW, Due.NOTE),
        ("its hours end", "20:00", OPENED, RUNS, Due.STOP),
        ("it ran before it had hours", "21:00", Shift(), RUNS, Due.STOP),
        ("serve was down across two edges", "21:00", PARKED, RUNS, Due.STOP),
        ("its boot outlasted its hours", "21:00", Shift(at=on(4, "20:30"), active=True), RUNS, Due.STOP),
        ("an operator stopped it", "15:00", OPENED, stopped(on(4, "14:00")), Due.NOTHING),
        ("and did so before serve ran", "15:00", Shift(), stopped(on(4, "14:00")), Due.NOTE),
        ("and did so yesterday", "08:00", Shift(), stopped(on(3, "14:00")), Due.START),
        ("an operator started it at night", "07:00", PARKED, RUNS, Due.NOTHING),
        ("and it runs on into its hours", "08:00", PARKED, RUNS, Due.NOTE),
        ("it was removed", "08:00", Shift(), REMOVED, Due.NOTE),
        ("and apply has listed it again", "08:00", STAGED, REMOVED, Due.START),
    ],
)
def test_each_edge_is_acted_on_once(case, clock, shift, state, wanted):
    now = at(f"2026-03-04T{clock}Z")
    assert due(Hours.parse("08:00-20:00"), now, shift, state, running=state is RUNS) is wanted
