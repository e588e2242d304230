"""One judgement, as status shows it and as supervision acts on it."""

import pytest

from preheat.state.condition import judge
from preheat.state.records import Rejection
from preheat.upkeep.supervision import verdict_on, why_not_fall_back
from tests.unit.state.scene import BEGAN, NODES, event, ranks, record, release, surveyed

OLD, NEW, ON_N3, STRANGER = release("old"), release("new"), release("away", "n3"), release("theirs", "n3")
UP, MOVED = record(OLD), record(OLD, history=(event(1, "deployed", ON_N3),))
STOPPED, STOPPING = record(OLD, desired="stopped"), record(OLD, desired="stopped", unstopped=("n2",))
WITHOUT_N2 = {"n1": "id-n1", "n3": "id-n3"}

CASES = {
    "every rank runs": (surveyed(UP, ranks(OLD)), "serving", "Healthy", 0),
    "another node is off": (surveyed(UP, ranks(OLD), off=["n3"]), "serving", "Healthy", 0),
    "a worker has exited": (surveyed(UP, ranks(OLD, None, 1)), "degraded", "Down", 0),
    "every rank is gone": (surveyed(UP), "down", "Down", 0),
    "its node is off": (surveyed(UP, ranks(OLD), off=["n2"]), "degraded", "Unreachable", 0),
    "its node has left the file": (surveyed(UP, ranks(OLD), ids=WITHOUT_N2), "degraded", "Unreachable", 0),
    "a dead leftover": (surveyed(MOVED, [*ranks(OLD), *ranks(ON_N3, 255)]), "serving", "Healthy", 1),
    "a live leftover": (surveyed(MOVED, [*ranks(OLD), *ranks(ON_N3)]), "serving", "Healthy", 1),
    "another cluster's namesake": (surveyed(UP, [*ranks(OLD), *ranks(STRANGER)]), "serving", "Healthy", 0),
    "a run is switching it": (surveyed(record(OLD, NEW), locked="svc"), "changing", "Locked", 0),
    "a run is preparing": (surveyed(UP, ranks(OLD), locked="svc"), "serving", "Locked", 0),
    "that run has gone": (surveyed(record(OLD, NEW), ranks(NEW)), "interrupted", "Interrupted", 0),
    "it was moving to a node that is off": (
        surveyed(record(OLD, ON_N3), off=["n3"]),
        "interrupted",
        "Interrupted",
        0,
    ),
    "stopped": (surveyed(STOPPED), "stopped", "Stopped", 0),
    "stopped, with its node off": (surveyed(STOPPED, off=["n2"]), "stopped", "Stopped", 0),
    "a stop missed a node": (surveyed(STOPPING, off=["n2"]), "stopping", "Stopped", 0),
    "that node is back": (surveyed(STOPPING, ranks(OLD, "gone")), "stopping", "Stopped", 1),
    "an earlier preheat's stop missed it": (surveyed(STOPPED, ranks(OLD, "gone")), "stopping", "Stopped", 1),
    "wrongly recorded as stopped": (surveyed(STOPPED, ranks(OLD)), "unrecorded", "Stopped", 0),
    "ranks and no release": (surveyed(record(), ranks(OLD)), "unrecorded", "Absent", 0),
    "never deployed": (surveyed(record()), "stopped", "Absent", 0),
    "never deployed, as far as is known": (surveyed(record(), off=["n1"]), "stopped", "Unreachable", 0),
}


@pytest.mark.parametrize(("survey", "condition", "verdict", "leftovers"), CASES.values(), ids=CASES)
def test_the_condition_and_what_supervision_makes_of_it(survey, condition, verdict, leftovers):
    found = judge(survey, "svc")
    decided, _ = verdict_on(survey, found, found.state.nodes or NODES)
    assert (found.condition, decided, len(found.leftovers)) == (condition, verdict, leftovers)


@pytest.mark.parametrize(
    ("survey", "since", "exact"),
    [
        (surveyed(UP, ranks(OLD, None, 137)), BEGAN + 2, True),
        (surveyed(UP, ranks(OLD, None, 137), ahead=600), BEGAN + 2 - 600, True),
        (surveyed(UP, ranks(OLD, 255, 255)), BEGAN + 2, False),
        (surveyed(UP, ranks(OLD, 1, "gone")), BEGAN + 2, False),
    ],
)
def test_an_outage_begins_with_the_first_exit_by_this_machines_clock(survey, since, exact):
    outage = judge(survey, "svc").outage
    assert (outage.since, outage.exact) == (since, exact)


def test_a_rank_that_cannot_be_reached_is_not_said_to_have_crashed():
    assert judge(surveyed(UP, ranks(OLD), off=["n2"]), "svc").outage.kind == "unreachable"


@pytest.mark.parametrize(("off", "stale"), [([], False), (["n3"], False), (["n2"], True)])
def test_a_view_may_be_stale_when_one_of_the_services_nodes_is_silent(off, stale):
    assert surveyed(UP, off=off).may_be_stale("svc") is stale


def test_a_view_may_be_stale_when_most_of_the_cluster_is_silent():
    assert surveyed(record(ON_N3), off=["n1", "n2"]).may_be_stale("svc")


def test_healing_falls_back_to_a_previous_release_unless_its_image_was_rejected():
    rejected = {NEW.image_digest: Rejection(at=1, reason="it was rolled back from")}
    assert why_not_fall_back(record(OLD, previous=NEW)) is None
    assert "no previous" in why_not_fall_back(UP)
    assert "rolled back from" in why_not_fall_back(record(OLD, previous=NEW, rejected=rejected))
