"""What `serve` decides between runs."""

import pytest

from preheat.upkeep.triage import Handled, glance_at, is_run_due
from tests.unit.state.scene import BEGAN, ranks, record, release, surveyed

OLD, NEW = release("old"), release("new")
UP, STOPPED, SWITCHING = record(OLD), record(OLD, desired="stopped"), record(OLD, NEW)

GLANCES = {
    "every rank runs": (surveyed(UP, ranks(OLD)), None),
    "another node is off": (surveyed(UP, ranks(OLD), off=["n3"]), None),
    "a worker has exited": (surveyed(UP, ranks(OLD, None, 1)), "lost a rank"),
    "every rank is gone": (surveyed(UP), "lost a rank"),
    "a worker has exited, and another node is off": (surveyed(UP, ranks(OLD, 1), off=["n3"]), "lost a rank"),
    "its node is off": (surveyed(UP, ranks(OLD), off=["n2"]), "no answer from n2"),
    "a deploy has stopped its ranks": (surveyed(SWITCHING, locked="svc"), None),
    "another service's deploy has its nodes": (surveyed(UP, locked="other"), None),
    "a deploy was killed with nothing up": (surveyed(SWITCHING), "lost a rank"),
    "a deploy was killed with its ranks up": (surveyed(SWITCHING, ranks(NEW)), None),
    "it was stopped": (surveyed(STOPPED), None),
    "it was stopped, and its node is off": (surveyed(STOPPED, off=["n2"]), None),
    "it has never been deployed": (surveyed(record()), None),
}


@pytest.mark.parametrize(("survey", "outage"), GLANCES.values(), ids=GLANCES)
def test_only_an_outage_cannot_wait_for_the_next_check(survey, outage):
    assert [outage in each for each in glance_at(survey, "svc").outages] == [True] * bool(outage)


def test_an_outage_is_the_same_as_more_ranks_die_and_another_after_a_relaunch():
    one, both, later = (
        glance_at(surveyed(UP, units), "svc").outages
        for units in (ranks(OLD, None, 1), ranks(OLD, 1, 1), ranks(OLD, None, 1, started=BEGAN + 90))
    )
    assert one == both != later


def after(*runs, failed=True):
    """Each run is what it was started for, and when. It ends at once, and its trouble is found again."""
    handled = Handled()
    for concern, at in runs:
        handled = handled.started({concern: None}, at).ended(at, failed=failed).checked({concern: None})
    return handled


DOWN = {"down": None}
FLAPPING = after(*((f"link {number}", 1000 + number) for number in range(5)))
NEVER = None
RUNS = {
    "nothing is wrong": ({}, after(("down", 1000)), 60, NEVER),
    "new trouble": (DOWN, Handled(), 60, 0),
    "other trouble than the last run's": (DOWN, after(("slow", 1000)), 60, 0),
    "trouble that had gone": (DOWN, after(("down", 1000)).checked({}), 60, 0),
    "it outlasts one run": (DOWN, after(("down", 1000)), 60, 60),
    "it outlasts three": (DOWN, after(*[("down", 1000)] * 3), 60, 240),
    "it outlasts a thousand": (DOWN, after(*[("down", 1000)] * 1000), 60, 600),
    "a long period is not cut short": (DOWN, after(*[("down", 1000)] * 3), 900, 900),
    "the runs find nothing wrong": (DOWN, after(*[("down", 1000)] * 3, failed=False), 60, 60),
    "nothing has looked since the run": (
        DOWN,
        Handled().started(DOWN, 990).ended(1000, failed=True),
        60,
        NEVER,
    ),
    "a backoff ends soon": ({"down": 1020}, after(("down", 1000)), 60, 20),
    "a backoff ends late": ({"down": 2900}, after(("down", 1000)), 60, 1900),
    "a backoff ended before the run": ({"down": 900}, after(("down", 1000)), 60, 60),
    "a backoff holds up nothing else": ({"down": 2900, "slow": None}, after(("down", 1000)), 60, 0),
    "trouble keeps changing": (DOWN, FLAPPING, 60, 60),
}


@pytest.mark.parametrize(("concerns", "handled", "first_wait", "wait"), RUNS.values(), ids=RUNS)
def test_how_long_after_the_last_run_the_next_is_due(concerns, handled, first_wait, wait):
    due = (each for each in range(3600) if is_run_due(concerns, handled, first_wait, handled.ended_at + each))
    assert next(due, NEVER) == wait
