"""The decisions of a running search: where a trial goes, what a later run must clear, and what resumes."""

import pytest

from preheat.errors import InputError, Refused
from preheat.placement.request import Request
from preheat.placement.trials import TrialPlacing
from preheat.planning.allocation import Allocation, Share, allocation_of
from preheat.planning.allocator.room import Claim, Room
from preheat.planning.pins import ImagePin, Pins
from preheat.rollout.searches import StoredSearch, resumed
from preheat.rollout.tune_options import Options
from preheat.state.condition import judge
from preheat.state.lease import Holder
from preheat.state.records import Journal
from preheat.state.trials import abandoned_searches
from preheat.tuning.records import Proposal
from tests.unit.placement.yard import Yard, recipe, where
from tests.unit.tuning.searches import finished, search_of

SEARCH = "svc#tune"
MIXED = {"each": {"n1": {"hardware": "h200"}}}


def placing(yard, running=(), gone=()):
    placed = [Claim(name, allocation_of(yard.plan(name)), firm=True) for name in running]
    request, own = Request(recipe(gb=10 if yard.cluster.share_nodes else None), SEARCH), (*gone, *running)
    home = [Allocation(shares=(Share(node="n1"),))]
    return TrialPlacing(
        yard.cluster, yard.surveyed, request, home, beside=True, placed=placed, like="n1", gone=own
    )


@pytest.mark.parametrize(
    ("keys", "held", "options", "free", "displaced"),
    [
        ({}, {"svc": "n1:0"}, {}, "n1:1", ()),
        ({}, {"svc": "n1:0/10", "other": "n1:1/10", "third": "n2"}, {}, None, ("svc",)),
        ({}, {"svc": "n1:0", "trial": "n1:1/10", "third": "n2"}, {"running": ["trial"]}, None, ("svc",)),
        ({}, {"svc": "n1", "other": "n2"}, {"gone": ["svc"]}, "n1:0", ()),
        (MIXED, {"svc": "n1"}, {}, None, ("svc",)),
    ],
)
def test_a_trial_has_gpus_of_one_type_to_itself(keys, held, options, free, displaced):
    yard = Yard(gpus_per_node=2, **keys).fill(**held)
    asking, room = placing(yard, **options), Room(yard.cluster, ports_from=20000)
    if free:
        assert where(asking.decide(room)) == free
    else:
        with pytest.raises(Refused):
            asking.decide(room)
    allocation = asking.displacing.decide(room)
    assert asking.in_the_way(allocation) == displaced
    assert min(allocation.shares[0].ports) >= 20000


def searching(yard, name=SEARCH, **journal):
    trial = yard.release("svc", recipe(), yard.place("svc", recipe()))
    trial = trial.model_copy(update={"trial_of": "svc", "replica_of": None if name == SEARCH else SEARCH})
    yard.change(name, journal=Journal(action="deploy", target=trial, began_at=0, **journal))


def test_a_service_in_an_interrupted_switch_is_not_displaced():
    yard = Yard(1, gpus_per_node=1).fill(other="n1")
    yard.change(
        "other", journal=Journal(action="deploy", target=yard.surveyed.state("other").current, began_at=0)
    )
    with pytest.raises(Refused):
        placing(yard).displacing.decide(Room(yard.cluster))


@pytest.mark.parametrize(
    ("connected", "journal", "second", "cleared_by", "condition"),
    [
        (True, {"restore": ("svc",)}, False, [], "changing"),
        (False, {"restore": ("svc",)}, False, ["svc", "other", SEARCH], "changing"),
        (None, {"restore": ("svc",)}, False, ["svc", "other", SEARCH], "interrupted"),
        (None, {"restore": ("svc",), "undoing": True}, False, ["svc", SEARCH], "interrupted"),
        (None, {"restore": ("svc",), "undoing": True}, True, ["svc", "other", SEARCH], "interrupted"),
        (None, {"undoing": True}, False, ["svc", "other", SEARCH], "down"),
    ],
)
def test_a_search_with_no_run_is_cleared_and_only_those_concerned_wait_for_the_gates(
    connected, journal, second, cleared_by, condition
):
    yard = Yard().fill(svc="n1", other="n2")
    searching(yard, **journal)
    if second:
        searching(yard, f"{SEARCH}.2")
    if connected is not None:
        yard.sees(holders={SEARCH: Holder.here("tune", SEARCH).model_copy(update={"connected": connected})})
    assert [
        name for name in ("svc", "other", SEARCH) if abandoned_searches(yard.surveyed, name)
    ] == cleared_by
    assert judge(yard.surveyed, "svc").condition == condition


def stored(digest, *found, done=False):
    search = search_of("max-num-seqs=1,2,3")
    for number, each in enumerate(found, 1):
        proposal = Proposal(number=number, kind="search" if number > 1 else "baseline")
        search = search.with_trial(finished(search, proposal, each), 0)
    pins = Pins(image=ImagePin(reference="engine:1", source="registry", digest=digest))
    return StoredSearch(search=search, pins=pins, finished=done)


@pytest.mark.parametrize(
    ("earlier", "replace", "kept", "digest"),
    [
        (None, False, 0, "new"),
        (stored("old", 100, 200), False, 2, "old"),
        (stored("old", 100, 200, done=True), False, 0, "new"),
        (stored("new", 100, 200, done=True), False, 2, "new"),
        (stored("old", "did not boot", "did not boot"), False, 0, "new"),
        (stored("new", 100, "refused"), False, 2, "new"),
        (stored("new", 100, "refused"), True, 1, "new"),
    ],
)
def test_a_search_resumes_only_trials_that_can_still_be_compared(earlier, replace, kept, digest):
    found = resumed(stored("new"), earlier, replace=replace)
    assert (len(found.search.trials), found.pins.image.digest, found.finished) == (kept, digest, False)


@pytest.mark.parametrize(
    ("options", "among", "in_the_way", "said"),
    [
        ({"parallel": 0}, None, None, "--parallel should be 1 or more"),
        ({"limits": ["500"]}, None, None, "--limit takes KEY=VALUE"),
        ({"workload": ["streams=4"]}, None, None, "streams"),
        ({}, ("n9",), None, "n9"),
        ({}, None, "report.html", "report.html is in the way"),
        ({}, None, "trials.csv", "trials.csv is in the way"),
    ],
)
def test_a_mistake_is_refused_with_no_node_asked(tmp_path, options, among, in_the_way, said):
    if in_the_way:
        (tmp_path / "svc").mkdir()
        (tmp_path / "svc" / in_the_way).write_text("mine")
    with pytest.raises(InputError, match=said):
        Options(**options).checked(Yard().cluster, Request(recipe(), among=among), tmp_path)
