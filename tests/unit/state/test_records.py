"""Merging the copies of a record, following its nodes, and what a switch writes in it."""

import ast

import pytest

from preheat.errors import GateFailed, NodeUnreachable
from preheat.rollout import journal
from preheat.state.merging import merged
from preheat.state.records import HISTORY_KEPT, Outage, Rejection
from preheat.upkeep.digest_watch import failure_of
from tests.conftest import ROOT
from tests.unit.state.scene import BEGAN, event, ranks, record, release, surveyed

OLD, NEW, BAD = map(release, ("old", "new", "bad"))
REJECTED = {BAD.image_digest: Rejection(at=5, reason="it crashed")}


def test_the_newest_copy_says_what_runs_and_every_copy_adds_its_events():
    ours = record(
        OLD, seq=1, history=(event(1, "deployed", OLD), event(5, "rolled_back", BAD, action="deploy"))
    )
    theirs = record(NEW, seq=2, history=(event(1, "deployed", OLD), event(9, "deployed", NEW)))
    for copies in ([ours, theirs], [theirs, ours]):
        assert (merged(copies).current, [each.at for each in merged(copies).history]) == (NEW, [1, 5, 9])


@pytest.mark.parametrize(
    ("history", "kept"),
    [
        ((), True),
        ((event(4, "deployed", BAD),), True),
        ((event(6, "rolled_back", BAD, action="deploy"),), True),
        ((event(6, "deployed", BAD),), False),
        ((event(6, "rolled_back", BAD),), False),
        (tuple(event(10 + n, "started", NEW) for n in range(HISTORY_KEPT)), False),
    ],
)
def test_an_older_copys_rejection_holds_unless_a_success_may_have_cleared_it(history, kept):
    state = merged([record(OLD, seq=1, rejected=REJECTED), record(NEW, seq=2, history=history)])
    assert (BAD.image_digest in state.rejected) is kept


@pytest.mark.parametrize(
    ("unseen", "own", "winner"),
    [
        (event(5, "deployed", NEW), event(9, "started", OLD), NEW),
        (event(5, "stopped", NEW), event(9, "started", OLD), NEW),
        (event(5, "failed", NEW, action="stop"), event(9, "started", OLD), NEW),
        (event(5, "deployed", NEW), event(9, "deployed", OLD), OLD),
        (event(5, "started", NEW), event(9, "started", OLD), OLD),
    ],
)
def test_a_heal_from_a_stale_copy_does_not_outrank_a_decision_that_it_never_saw(unseen, own, winner):
    first = event(1, "deployed", OLD)
    copies = [record(NEW, seq=5, history=(first, unseen)), record(OLD, seq=9, history=(first, own))]
    state = merged(copies)
    assert (state.current, state.history) == (winner, (first, unseen, own))
    assert merged([*copies, state]) == state


def on(units, *nodes):
    return [unit.model_copy(update={"node": node}) for unit, node in zip(units, nodes, strict=True)]


WITHOUT_IDS = OLD.model_copy(update={"node_ids": {}})
RENAMES = {
    "none": (OLD, {"n1": "id-n1", "n2": "id-n2"}, [], [], ("n1", "n2")),
    "one": (OLD, {"n1": "id-n1", "b": "id-n2"}, [], [], ("n1", "b")),
    "a swap": (OLD, {"n1": "id-n2", "n2": "id-n1"}, [], [], ("n2", "n1")),
    "a reinstalled node": (OLD, {"n1": "id-n1", "n2": None}, [], [], ("n1", "n2")),
    "a replaced node": (OLD, {"n1": "id-n1", "n2": "id-new"}, [], [], ("n1", "n2")),
    "while another is off": (OLD, {"n1": "id-n1", "n2": "id-new", "n3": None}, [], ["n3"], ("n1", "n2")),
    "a dropped node's name is reused": (OLD, {"n2": "id-n1"}, [], [], ("n2", "n2 (former)")),
    "clones of one disk": (OLD, {"n1": "id-n1", "n2": "id-n1"}, [], [], ("n1", "n2")),
    "no ids, by its ranks": (WITHOUT_IDS, {"a": None, "b": None}, on(ranks(OLD), "b", "a"), [], ("b", "a")),
    "no ids and no ranks": (WITHOUT_IDS, {"a": None, "b": None}, [], [], ("n1", "n2")),
}


@pytest.mark.parametrize(("current", "ids", "units", "off", "nodes"), RENAMES.values(), ids=RENAMES)
def test_a_record_follows_its_nodes_and_keeps_its_fingerprint(current, ids, units, off, nodes):
    plan = surveyed(record(current), units, off, ids).state("svc").current.plan
    assert (plan.nodes, plan.api.node, plan.fingerprint) == (nodes, nodes[0], OLD.plan.fingerprint)
    assert tuple(rank.node for rank in plan.ranks) == nodes


def test_the_previous_release_follows_a_node_that_only_the_current_ranks_give_away():
    found = surveyed(record(NEW, previous=OLD), on(ranks(NEW), "n1", "b"), ids={"n1": "id-n1", "b": "id-new"})
    assert found.state("svc").previous.node_ids == {"n1": "id-n1", "b": "id-new"}


def node_fault():
    error = GateFailed("dockerd was restarted")
    error.blameless = True
    return error


@pytest.mark.parametrize(
    ("state", "error", "rejected"),
    [
        (record(OLD, NEW), GateFailed("it crashed"), True),
        (record(OLD, NEW), node_fault(), False),
        (record(OLD, NEW), NodeUnreachable("no route"), False),
        (record(OLD, release("flags", image="old")), GateFailed("it crashed"), False),
        (record(None, NEW), GateFailed("it crashed"), False),
        (record(OLD, NEW, "rollback"), GateFailed("it crashed"), False),
        (record(OLD, NEW, undoing=True), GateFailed("the old one crashed"), False),
    ],
)
def test_only_a_new_image_that_fails_by_itself_is_rejected(state, error, rejected):
    assert bool(journal.rejecting(state, error, error.message).rejected) is rejected


@pytest.mark.parametrize(
    ("faults", "skipped"), [([], False), ([False], True), ([True], False), ([True, True], True)]
)
def test_the_watch_forgives_a_digest_one_fault_of_a_node(faults, skipped):
    history = tuple(
        event(1, "rolled_back", NEW, action="deploy", message="why", blameless=each) for each in faults
    )
    assert bool(failure_of(record(OLD, history=history), NEW.image_digest)) is skipped


@pytest.mark.parametrize(
    ("because", "starts", "rejected"),
    [
        (None, [], True),
        ("it crashes", [False], True),
        ("dockerd restarts", [True], False),
        ("it is lost", [], False),
    ],
)
def test_the_image_that_a_rollback_leaves_is_rejected_unless_it_was_not_at_fault(because, starts, rejected):
    history = tuple(event(BEGAN, "failed", NEW, action="start", blameless=each) for each in starts)
    state = record(NEW, OLD, "rollback", history=history, outage=Outage(since=1, reason="down"))
    state = journal.committed(state, OLD, event(BEGAN, "rolled_back", OLD), {}, because)
    assert (state.current, state.previous, NEW.image_digest in state.rejected) == (OLD, NEW, rejected)


def test_an_outage_is_told_once_and_lasts_through_failed_heals():
    crash, opened = Outage(since=BEGAN - 25, reason="rank 1 exited"), record(OLD, OLD, "start").journal
    state = journal.begun(record(OLD), opened, crash)
    state = journal.undone(state, event(BEGAN, "failed", OLD, action="start"), restored=False, settled=True)
    state = journal.begun(
        state, opened, Outage(since=BEGAN + 60, reason="rank 0 is not running", exact=False)
    )

    assert [each.outcome for each in state.history] == ["crashed", "failed"]
    assert journal.downtime(state, BEGAN + 75) == {"downtime_s": 100, "downtime_exact": True}


def uses(attribute):
    files = [
        *ROOT.glob("preheat/**/*.py"),
        *(file for top in ("flows", "tasks") for file in ROOT.glob(f"{top}/**/*.py")),
    ]
    return {
        str(file.resolve().relative_to(ROOT.resolve()))
        for file in files
        for node in ast.walk(ast.parse(file.read_text()))
        if isinstance(node, ast.Attribute) and ast.unparse(node).endswith(attribute)
    }


def test_only_the_switch_writes_a_record_and_no_flow_or_task_reads_its_journal():
    assert uses("hold.save") == {"preheat/rollout/switch.py"}
    assert {file.rpartition("/")[0] for file in uses(".journal")} == {"preheat/rollout", "preheat/state"}


def test_no_agent_operation_is_called_by_its_name():
    assert uses("node.call") == {"preheat/bench/endpoint.py"}
    assert uses("endpoint.call") == set()
