"""The decisions of a change beside the old release, of the gateway's routes, and of replicas."""

import contextlib

import pytest

from preheat.errors import Refused
from preheat.placement.request import Request
from preheat.rollout import journal
from preheat.rollout.admission import refuse_taken_names, refuse_taken_records
from preheat.rollout.change import cautions
from preheat.rollout.order import to_keep_serving
from preheat.rollout.recovery import (
    Following,
    before_the_rollout,
    how_to_follow,
    to_give_back,
    to_remove,
    was_given_up,
)
from preheat.rollout.routing import Traffic, traffic_for
from preheat.spec.cluster import Cluster
from preheat.spec.tuning import Rollout
from preheat.state.condition import judge
from preheat.state.records import Rejection
from preheat.state.replicas import out_of_step, replicas_of
from preheat.state.survey import Survey
from tests.unit.state.scene import BEGAN, event, ranks, record, release, surveyed

FIRST, OLD, NEW, SPARE = release("first"), release("old"), release("new"), release("spare", "n3")
BEHIND_A_GATEWAY = Cluster(name="c", hardware="cpu", nodes=[{"host": "n1"}], gateway={})
SERVE, HOLD, NONE = Traffic
START, GO_BACK, PLAN = Following


def beside(current, towards, **fields):
    state = record(current, towards, restore=(), **fields)
    return state.changed(journal=state.journal.model_copy(update={"beside": True}))


def with_keys(of, **keys):
    recipe = of.recipe.model_copy(update={"recipe": of.recipe.recipe.model_copy(update=keys)})
    return of.model_copy(update={"recipe": recipe})


def replica(number, of, **fields):
    return record(of.model_copy(update={"replica_of": "svc"}), service=f"svc#{number}", **fields)


def cluster_with(*states):
    return Survey({state.service: state for state in states}, (), {}, {})


ROUTES = {
    "it serves": ([record(OLD)], SERVE),
    "it is stopped": ([record(OLD, desired="stopped")], NONE),
    "a first deploy is not gated yet": ([record(None, NEW)], NONE),
    "it was stopped to make room": ([record(OLD, NEW)], HOLD),
    "it is being healed": ([record(OLD, OLD, "start")], HOLD),
    "the new release boots beside it": ([beside(OLD, SPARE)], SERVE),
    "the new release beside it failed": ([beside(OLD, SPARE, undoing=True)], SERVE),
    "it is being restored": ([record(OLD, NEW, undoing=True)], None),
    "another service displaces it": ([record(OLD), record(None, NEW, restore=("svc",), service="x")], HOLD),
    "another service changes": ([record(OLD), record(OLD, NEW, restore=("x",), service="x")], SERVE),
}


@pytest.mark.parametrize(("states", "traffic"), ROUTES.values(), ids=ROUTES)
def test_where_a_records_requests_go(states, traffic):
    assert traffic_for({state.service: state for state in states}, "svc") is traffic


OVERLAPS = {
    "it serves": (record(OLD), ranks(OLD), {}, OLD),
    "a rank has died": (record(OLD), ranks(OLD, 1), {}, None),
    "it is stopped": (record(OLD, desired="stopped"), [], {}, None),
    "the recipe forbids it": (record(OLD), ranks(OLD), {"rollout": Rollout(overlap="never")}, None),
    "an interrupted run has begun to stop it": (record(OLD, NEW), ranks(OLD), {}, None),
    "an interrupted run booted beside it": (beside(OLD, SPARE), ranks(OLD), {}, OLD),
}


@pytest.mark.parametrize(("state", "units", "keys", "kept"), OVERLAPS.values(), ids=OVERLAPS)
def test_which_release_may_serve_through_a_change(state, units, keys, kept):
    assert to_keep_serving(surveyed(state, units), Request(with_keys(NEW, **keys).recipe)) == kept


@pytest.mark.parametrize("target", [SPARE, SPARE.model_copy(update={"id": OLD.id})], ids=["new", "moved"])
def test_an_undo_beside_the_old_release_removes_only_the_new_ranks(target):
    assert to_remove(beside(OLD, target), [*ranks(OLD, started=1), *ranks(target)], []) == ranks(target)


def test_a_service_is_not_down_while_the_ranks_beside_it_are():
    found = judge(surveyed(beside(OLD, SPARE), [*ranks(OLD), *ranks(SPARE, 1)]), "svc")

    assert (found.condition, found.release, found.is_down) == ("interrupted", OLD, False)


def test_a_failure_beside_the_old_release_is_no_outage():
    state = journal.undone(beside(OLD, SPARE), event(1, "rolled_back", SPARE), restored=False, settled=True)

    assert (state.outage, state.journal, state.current) == (None, None, OLD)


COMMITS = {
    "stopped first": (record(OLD, NEW, previous=FIRST), NEW, None, OLD, None),
    "beside": (beside(OLD, SPARE, previous=FIRST), SPARE, None, OLD, OLD),
    "moved": (
        record(OLD, NEW, "start", previous=FIRST),
        SPARE.model_copy(update={"id": "old"}),
        None,
        FIRST,
        None,
    ),
    "returned": (record(NEW, OLD, "rollback", previous=OLD), OLD, record(OLD, previous=FIRST), FIRST, None),
}


@pytest.mark.parametrize(("state", "target", "before", "previous", "outgoing"), COMMITS.values(), ids=COMMITS)
def test_what_a_commit_leaves(state, target, before, previous, outgoing):
    after = journal.committed(state, target, event(1, "deployed", target), {}, None, before)

    assert (after.current, after.previous, after.outgoing, after.rejected) == (target, previous, outgoing, {})


FOLLOWING = {
    "it has no record": (record(), [], False, PLAN),
    "it has the release": (record(NEW), [], False, START),
    "it has the release, in a deploy": (record(NEW), [], True, PLAN),
    "it has the release with other aliases": (record(with_keys(NEW, aliases=("a",))), [], False, PLAN),
    "it has the release under another key": (record(NEW.with_key_hash("k")), [], False, PLAN),
    "it is behind": (record(OLD), ranks(OLD), False, PLAN),
    "it is ahead": (record(OLD, previous=NEW), ranks(OLD), False, GO_BACK),
    "its switch can be finished": (record(OLD, NEW), ranks(NEW), True, START),
    "its switch has lost a rank": (record(OLD, NEW), ranks(NEW, 1), False, PLAN),
    "its switch is to a release that was given up": (record(NEW, OLD), ranks(OLD), False, PLAN),
}


@pytest.mark.parametrize(("state", "units", "deploying", "how"), FOLLOWING.values(), ids=FOLLOWING)
def test_how_a_replica_follows_the_first(state, units, deploying, how):
    assert how_to_follow(state, units, NEW, deploying) is how


THREE = with_keys(NEW, replicas=3)
STEPS = {
    "all have it": ([record(THREE), replica(2, THREE), replica(3, THREE)], []),
    "one is behind": ([record(THREE), replica(2, THREE), replica(3, OLD)], ["svc#3"]),
    "one is missing": ([record(THREE), replica(3, THREE)], ["svc#2"]),
    "one is too many": ([record(NEW), replica(2, NEW), replica(3, NEW, desired="stopped")], ["svc#2"]),
    "a stop was cut short": ([record(NEW), replica(2, NEW, desired="stopped", unstopped=("n1",))], ["svc#2"]),
    "one has another key": (
        [record(THREE), replica(2, THREE.with_key_hash("k")), replica(3, THREE)],
        ["svc#2"],
    ),
    "the first is stopped": ([record(THREE, desired="stopped"), replica(2, THREE)], ["svc#2"]),
}


@pytest.mark.parametrize(("states", "behind"), STEPS.values(), ids=STEPS)
def test_which_replicas_are_out_of_step(states, behind):
    assert out_of_step(cluster_with(*states), "svc") == behind


def test_a_replica_is_known_by_its_record_and_not_by_its_name():
    found = cluster_with(record(NEW), replica(10, NEW), replica(3, NEW), record(NEW, service="svc#2"))

    assert replicas_of(found, "svc") == ["svc", "svc#3", "svc#10"]
    with pytest.raises(Refused, match="svc#2 would be a replica of svc"):
        refuse_taken_records(found, "svc", 2)
    with pytest.raises(Refused, match="svc#3 is a replica of svc"):
        refuse_taken_records(found, "svc#3", 1)


def test_a_rollout_that_was_cut_short_can_return_to_what_the_others_serve():
    first = record(NEW, previous=OLD, history=(event(1, "deployed", NEW), event(2, "started", NEW)))
    rolled_back = first.changed(event(3, "rolled_back", NEW))

    assert before_the_rollout(rolled_back, [replica(2, OLD)]) is None
    assert before_the_rollout(first, [replica(2, NEW), replica(3, OLD)]).serving == OLD
    assert before_the_rollout(first, [replica(2, NEW), replica(3, OLD, desired="stopped")]) is None


@pytest.mark.parametrize(
    ("rejection", "old", "rejected"),
    [
        (Rejection(at=5, reason="slow", fingerprint="f"), OLD, True),
        (Rejection(at=-5, reason="in an earlier deploy", fingerprint="f"), OLD, False),
        (Rejection(at=5, reason="slow", fingerprint="f"), release("flags", image="new"), False),
        (None, OLD, False),
    ],
)
def test_an_image_is_rejected_for_the_service_when_it_failed_a_replicas_gate(rejection, old, rejected):
    other = replica(2, OLD, rejected={NEW.image_digest: rejection} if rejection else {})

    state = journal.failed_elsewhere(record(NEW), NEW, old, [other], "replica svc#2 failed")

    assert (NEW.image_digest in state.rejected, state.history[-1].outcome) == (rejected, "rolled_back")


@pytest.mark.parametrize(
    ("other", "given_up"),
    [
        (record(OLD, NEW), False),
        (record(OLD, NEW, undoing=True), True),
        (record(OLD, history=(event(1, "rolled_back", NEW, action="deploy"),)), True),
        (record(OLD, history=(event(1, "rolled_back", FIRST, action="deploy"),)), False),
    ],
)
def test_a_deploy_is_given_up_once_any_replica_has_turned_back_from_it(other, given_up):
    assert was_given_up(NEW, [record(NEW), other]) is given_up


NAMED = with_keys(OLD, aliases=("chat",))
NAMES = {
    "another serves the model": (record(OLD, service="x"), (), True),
    "another is about to": (record(None, OLD, service="x"), (), True),
    "that one is stopped": (record(OLD, service="x", desired="stopped"), (), False),
    "that one is displaced": (record(OLD, service="x"), ("x",), False),
    "only one replica of it is displaced": (
        record(OLD.model_copy(update={"replica_of": "x"}), service="x#2"),
        ("x",),
        True,
    ),
    "it is its own replica": (replica(2, NAMED), (), False),
}


@pytest.mark.parametrize(("other", "leaving", "refused"), NAMES.values(), ids=NAMES)
def test_a_model_name_belongs_to_one_service_at_the_gateway(other, leaving, refused):
    try:
        refuse_taken_names(BEHIND_A_GATEWAY, cluster_with(other), NAMED.plan, NAMED.recipe.recipe, leaving)
        said = ""
    except Refused as refusal:
        said = refusal.message

    assert said == ("the model name a/b is taken at the gateway, by x" if refused else "")


@pytest.mark.parametrize(("ours_began", "refused"), [(BEGAN + 1, True), (BEGAN - 1, False)])
def test_of_two_releases_that_boot_under_one_name_the_earlier_gets_it(ours_began, refused):
    rival = cluster_with(record(None, OLD, service="x"))

    with pytest.raises(Refused) if refused else contextlib.nullcontext():
        refuse_taken_names(BEHIND_A_GATEWAY, rival, NEW.plan, NEW.recipe.recipe, (), ours_began)


def test_a_name_that_clients_lose_is_said():
    assert cautions(BEHIND_A_GATEWAY, OLD, NAMED) == []
    assert cautions(BEHIND_A_GATEWAY, NAMED, OLD) == [
        "clients that ask for chat will get 404; `aliases` can keep a name"
    ]


def test_replicas_and_aliases_that_were_changed_alone_outlast_a_rollback():
    state = record(with_keys(NEW, replicas=2), previous=OLD)

    previous = journal.retuned(state, with_keys(NEW, replicas=2, aliases=("prod",))).previous

    assert (previous.id, previous.recipe.recipe.replicas, previous.recipe.recipe.aliases) == (
        "old",
        1,
        ("prod",),
    )


def displaced(at, by, *later):
    history = (event(at, "stopped", OLD, message=journal.replaced_by(by)), *later)
    return record(OLD, service="x", desired="stopped", history=history)


GIVING_BACK = {
    "the first replica displaced it": (displaced(11, "svc"), ["x"]),
    "a later replica displaced it": (displaced(11, "svc#2"), ["x"]),
    "an earlier deploy displaced it": (displaced(9, "svc"), []),
    "another service displaced it": (displaced(11, "y"), []),
    "it has been started since": (displaced(11, "svc", event(12, "started", OLD)), []),
    "it has been stopped on purpose since": (displaced(11, "svc", event(12, "stopped", OLD)), []),
    "it is being changed": (displaced(11, "svc").changed(journal=record(None, NEW).journal), []),
    "it has no history": (record(service="x"), []),
}


@pytest.mark.parametrize(("other", "names"), GIVING_BACK.values(), ids=GIVING_BACK)
def test_what_a_failed_rollout_gives_back(other, names):
    assert to_give_back([record(OLD), other], ["svc", "svc#2"], since=10) == names
