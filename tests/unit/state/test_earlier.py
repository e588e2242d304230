"""Which release a rollback is asked for, and what it takes along from today."""

import pytest

from preheat.errors import InputError, Refused
from preheat.rollout.earlier import last_digest_of_its_tag, with_todays_scale
from preheat.rollout.naming import release_named
from preheat.state.differences import with_changes
from tests.unit.state.scene import event, record, release

FIRST, TUNED = release("0101-aa", image="abc1"), release("0102-bb", image="abc1")
BROKEN, MISTYPED = release("0103-cc", image="def2"), release("0104-dd", image="abc1")
OLD, NOW = release("0201-ee", image="abd3"), release("0202-ff", image="0104")
HISTORY = (
    event(1, "deployed", FIRST),
    event(2, "deployed", TUNED),
    event(3, "rolled_back", BROKEN, action="deploy", message="rank 1 exited"),
    event(4, "rolled_back", MISTYPED, action="deploy", message="no such flag"),
    event(5, "deployed", OLD),
    event(6, "deployed", NOW),
)
STATE = record(NOW, previous=OLD, history=HISTORY)


def edited(of, at=0, **keys):
    recipe = of.recipe.model_copy(update={"recipe": of.recipe.recipe.model_copy(update=keys)})
    return of.model_copy(update={"recipe": recipe, "created_at": at})


@pytest.mark.parametrize(
    ("name", "meant"),
    [
        ("0101-aa", FIRST),
        ("0101", FIRST),
        (" 0101-A ", FIRST),
        ("abd", OLD),
        ("sha256:abd3", OLD),
        ("abc", TUNED),
        ("sha256:0104", NOW),
        ("previous", OLD),
    ],
)
def test_a_release_is_named_by_the_start_of_its_id_or_digest(name, meant):
    assert release_named(STATE, name) == meant.id


@pytest.mark.parametrize(
    ("name", "kind", "said"),
    [
        ("9", InputError, "svc has no release whose id or image digest starts with '9'"),
        ("sha256:", InputError, "no release"),
        ("aa", InputError, "no release"),
        ("010", InputError, "'010' fits 5 releases of svc"),
        ("ab", InputError, "fits 2 releases"),
        ("0104", InputError, "fits 2 releases"),
        ("0103", Refused, "release 0103-cc of svc never served, as it failed: rank 1 exited"),
        ("def", Refused, "0103-cc of svc never served"),
    ],
)
def test_any_other_name_is_refused_with_the_choices(name, kind, said):
    with pytest.raises(kind) as raised:
        release_named(STATE, name)
    assert said in raised.value.message
    assert any(f"{each.id} (" in raised.value.hint for each in (OLD, NOW))


def test_the_release_of_an_interrupted_deploy_has_not_served():
    with pytest.raises(Refused, match="has not passed its gates"):
        release_named(record(OLD, towards=NOW), NOW.id)


def test_a_release_whose_deploy_has_left_the_history_is_known_by_its_later_events():
    assert release_named(record(NOW, history=(event(1, "crashed", FIRST),)), "0101") == FIRST.id


def test_replicas_that_were_set_by_themselves_outlast_the_rollback():
    state = STATE.changed(current=edited(NOW, replicas=3, aliases=("big",)))
    back = with_todays_scale(FIRST, state, {NOW.id: NOW}).recipe.recipe
    assert (back.replicas, back.aliases) == (3, ("big",))


@pytest.mark.parametrize(("came_with_a_deploy", "replicas"), [(True, 1), (False, 3)])
def test_replicas_that_came_with_a_release_go_with_it(came_with_a_deploy, replicas):
    old, now = edited(OLD, replicas=3), edited(NOW, replicas=3)
    history = (
        HISTORY[0],
        with_changes(HISTORY[4], FIRST if came_with_a_deploy else edited(FIRST, replicas=3), old),
        with_changes(HISTORY[5], old, now),
    )
    state = record(now, previous=old, history=history)
    assert with_todays_scale(FIRST, state, {old.id: old, now.id: now}).recipe.recipe.replicas == replicas


def test_the_watch_would_find_the_last_digest_that_the_releases_own_tag_had():
    later = (edited(BROKEN, 9), edited(OLD, 5), edited(NOW, 6, docker_image="engine:pinned"))
    assert last_digest_of_its_tag(FIRST, STATE, {each.id: each for each in later}) == OLD.image_digest
