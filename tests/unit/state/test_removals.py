"""What the copies of a removed service's record add up to, and which nodes are drained."""

import pytest

from preheat.errors import NodeUnreachable
from preheat.rollout import journal
from preheat.state.drains import DrainMark
from preheat.state.ledger import NodeRecords
from preheat.state.merging import merged
from preheat.state.node_view import NodeView
from preheat.state.removals import strays, unaware_nodes, unfinished
from preheat.state.survey import Survey
from tests.unit.state.scene import event, ranks, record, release

OLD, UNSEEN = release("old", "n1"), release("unseen", "n1")
BEFORE = record(OLD, history=(event(1, "deployed", OLD),), seq=5)
GONE = journal.removed(BEFORE).changed(seq=6)
LATER = GONE.removal.at + 60
NEW = release("new", "n2").model_copy(update={"created_at": LATER})
AGAIN = GONE.changed(event(LATER, "deployed", NEW), current=NEW, desired="running", seq=7)


def cluster(units=(), off=(), **stored):
    views = {
        name: NodeView(each, units=tuple(u for u in units if u.node == name)) for name, each in stored.items()
    }
    views |= {name: NodeView(error=NodeUnreachable("no route", node=name)) for name in off}
    return Survey.of(list(views), views)


def holding(state):
    return NodeRecords(None, 0, {"svc": [state]})


MERGES = {
    "an older copy": ([GONE, BEFORE], None, ["removed"]),
    "a copy that was healed meanwhile": (
        [GONE, BEFORE.changed(event(LATER, "started", OLD), seq=9)],
        None,
        ["removed"],
    ),
    "a copy from a controller whose clock is ahead": (
        [GONE, record(OLD.model_copy(update={"created_at": LATER}), seq=5)],
        None,
        ["removed"],
    ),
    "an older copy, after the name was deployed again": ([AGAIN, BEFORE], "new", ["removed", "deployed"]),
    "a later deploy that knew nothing of it": (
        [GONE, record(NEW, history=(event(LATER, "deployed", NEW),), seq=9)],
        "new",
        ["removed", "deployed"],
    ),
    "a second removal": ([journal.removed(AGAIN).changed(seq=8), AGAIN, BEFORE], None, ["removed"]),
}


@pytest.mark.parametrize(("copies", "current", "told"), MERGES.values(), ids=MERGES)
def test_only_a_deploy_outlasts_a_removal(copies, current, told):
    state = merged(copies)
    assert (state.current and state.current.id, state.previous, state.is_removed) == (
        current,
        None,
        not current,
    )
    assert [each.outcome for each in state.history] == told
    assert state.seq >= max(copy.seq for copy in copies), "or the gateway would ignore its route"


def test_a_name_whose_new_deploy_failed_is_a_service_again():
    assert not GONE.changed(event(LATER, "failed", NEW, action="deploy")).is_removed


def test_a_rank_is_a_stray_only_if_some_copy_launched_it():
    foreign = release("another cluster's", "n1")
    units = [*ranks(OLD), *ranks(UNSEEN), *ranks(foreign)]
    found = cluster(units, n1=holding(record(UNSEEN, seq=4)), n2=holding(GONE))
    assert [unit.release for unit in strays(found, "svc")] == ["old", "unseen"]
    assert (unaware_nodes(found, "svc"), unfinished(found), found.states) == (["n1"], ["svc"], {})
    assert unfinished(cluster(ranks(foreign), n1=holding(GONE), n2=holding(GONE))) == []


def mark(node, node_id, seq=1, drained=True):
    return DrainMark(node=node, node_id=node_id, cluster="c", drained=drained, seq=seq, at=0, by="me")


MARKS = {
    "by its id": ([mark("n2", "two")], [], ["n2"]),
    "renamed since": ([mark("n1", "two")], [], ["n2"]),
    "reinstalled since": ([mark("n2", "before")], [], ["n2"]),
    "switched off": ([mark("n3", "three")], [], ["n3"]),
    "taken out of the file": ([mark("n4", "four")], [], []),
    "resumed, which one node missed": ([mark("n2", "two", 2, False), mark("n2", "two")], [], []),
    "resumed under another name": ([mark("n2", "two", 2, False), mark("old", "two")], [], []),
    "through another cluster file": ([], [mark("theirs", "two"), mark("n3", "three")], ["n2", "n3"]),
    "another cluster's node of that name": ([], [mark("n2", "theirs")], []),
}


@pytest.mark.parametrize(("own", "foreign", "drained"), MARKS.values(), ids=MARKS)
def test_a_mark_follows_its_machine(own, foreign, drained):
    first = NodeRecords("one", 0, {}, marks=tuple(own), foreign_marks=tuple(foreign))
    assert list(cluster(off=["n3"], n1=first, n2=NodeRecords("two", 0, {})).drained) == drained
