"""What the next run does, wherever the last one was cut short."""

import pytest

from preheat.errors import Refused
from preheat.rollout.recovery import Step, must_undo, next_step, to_remove, to_roll_back_to, to_start
from preheat.state.records import ForeignContainer
from tests.unit.state.scene import BEGAN, ranks, record, release

FIRST, OLD, NEW, OTHER = map(release, ("first", "old", "new", "other"))
KEYED, REKEYED = release("keyed", key="a"), release("rekeyed", key="b", like="keyed")
LEGACY = ForeignContainer(node="n1", id="c", name="legacy", restart_policy={})
DEPLOYING, UNDOING = record(OLD, NEW), record(OLD, NEW, undoing=True)
NOTHING, FINISH, KEEP, UNDO = Step

STEPS = {
    "no switch was begun": (record(OLD), ranks(OLD), NEW, True, NOTHING),
    "killed after the journal's write": (DEPLOYING, ranks(OLD, started=1), NEW, False, UNDO),
    "killed while stopping": (DEPLOYING, ranks(OLD, "gone", started=1), NEW, False, UNDO),
    "killed before the launch": (DEPLOYING, [], NEW, False, UNDO),
    "killed with one rank launched": (DEPLOYING, ranks(NEW, None, "gone"), NEW, False, UNDO),
    "killed in the health gate": (DEPLOYING, ranks(NEW), NEW, False, FINISH),
    "killed in a later gate": (DEPLOYING, ranks(NEW), NEW, True, FINISH),
    "a new rank has died since": (DEPLOYING, ranks(NEW, None, 137), NEW, False, UNDO),
    "another recipe, while the new ranks boot": (DEPLOYING, ranks(NEW), OTHER, False, UNDO),
    "another recipe, while they answer": (DEPLOYING, ranks(NEW), OTHER, True, KEEP),
    "the old recipe, while they answer": (DEPLOYING, ranks(NEW), OLD, True, UNDO),
    "a run that heads for nothing": (DEPLOYING, ranks(NEW), None, True, UNDO),
    "it displaced a service": (record(OLD, NEW, restore=("svc", "rival")), ranks(NEW), OTHER, True, UNDO),
    "it displaced a service, and is wanted": (
        record(None, NEW, restore=("rival",)),
        ranks(NEW),
        NEW,
        True,
        FINISH,
    ),
    "it took a container over": (record(None, NEW, taken_over=(LEGACY,)), ranks(NEW), OTHER, True, UNDO),
    "killed while rolling back": (UNDOING, ranks(OLD), NEW, False, UNDO),
    "an undo is never turned round": (UNDOING, ranks(NEW), NEW, True, UNDO),
    "a first deploy, all up": (record(None, NEW), ranks(NEW), NEW, False, FINISH),
    "a first deploy, dead": (record(None, NEW), ranks(NEW, 1, 1), NEW, False, UNDO),
    "a restart, all up": (record(OLD, OLD, "start"), ranks(OLD), OLD, False, FINISH),
    "a new key, with the old ranks still up": (record(KEYED, REKEYED), ranks(KEYED), REKEYED, True, UNDO),
    "a new key, all up": (record(KEYED, REKEYED), ranks(REKEYED), REKEYED, True, FINISH),
    "a new key, and the old one is wanted": (record(KEYED, REKEYED), ranks(REKEYED), KEYED, True, UNDO),
}


@pytest.mark.parametrize(("state", "units", "wanted", "answering", "step"), STEPS.values(), ids=STEPS)
def test_the_next_step(state, units, wanted, answering, step):
    assert next_step(state, units, wanted and wanted.plan, answering) is step


@pytest.mark.parametrize(
    ("state", "units", "begun", "expected"),
    [
        (record(OLD), ranks(OLD), False, False),
        (record(NEW), ranks(NEW), True, False),
        (DEPLOYING, ranks(NEW), True, True),
        (DEPLOYING, ranks(NEW), False, False),
        (DEPLOYING, ranks(NEW, 1), False, True),
        (UNDOING, ranks(OLD), False, True),
    ],
)
def test_a_failure_undoes_a_switch_unless_it_is_an_earlier_runs_and_is_up(state, units, begun, expected):
    assert must_undo(state, units, begun) is expected


@pytest.mark.parametrize(
    ("state", "units", "removed"),
    [
        (DEPLOYING, ranks(NEW, None, 1), ["new-0", "new-1"]),
        (DEPLOYING, ranks(OLD, started=BEGAN - 1), ["old-0", "old-1"]),
        (DEPLOYING, ranks(OLD, started=BEGAN + 1), []),
        (UNDOING, ranks(OLD, started=BEGAN - 1), []),
        (UNDOING, [*ranks(OLD, None, "gone"), *ranks(NEW, "gone")], ["new-1"]),
    ],
)
def test_an_undo_spares_only_the_old_ranks_that_were_started_again(state, units, removed):
    assert [unit.id for unit in to_remove(state, units, [OLD])] == removed


@pytest.mark.parametrize(
    ("state", "units", "expected"),
    [
        (record(OLD), [], ("start", OLD)),
        (record(OLD, desired="stopped"), [], ("start", OLD)),
        (DEPLOYING, ranks(NEW), ("deploy", NEW)),
        (DEPLOYING, ranks(NEW, None, 137), ("start", OLD)),
        (UNDOING, ranks(OLD), ("start", OLD)),
        (record(OLD, FIRST, "rollback"), ranks(FIRST), ("rollback", FIRST)),
        (record(None, NEW), [], ("deploy", NEW)),
    ],
)
def test_what_start_heads_for(state, units, expected):
    assert to_start(state, units) == expected


@pytest.mark.parametrize(
    ("state", "expected"),
    [
        (record(OLD, previous=FIRST), FIRST),
        (record(OLD, NEW, previous=FIRST), OLD),
        (record(OLD, NEW, previous=FIRST, desired="stopped"), FIRST),
        (record(OLD, FIRST, "rollback", previous=FIRST), FIRST),
    ],
)
def test_what_rollback_heads_for(state, expected):
    assert to_roll_back_to(state) == expected


def test_there_may_be_nothing_to_head_for():
    with pytest.raises(Refused, match="no recorded release"):
        to_start(record(), [])
    with pytest.raises(Refused, match="no previous release"):
        to_roll_back_to(record(OLD))
