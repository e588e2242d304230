"""Which changes preload their weights."""

import pytest

from preheat.rollout.change import Change
from preheat.rollout.preloading import saves_downtime
from preheat.spec.tuning import Rollout
from preheat.state.records import ForeignContainer, Outage
from tests.unit.state.scene import record, release

OLD, NEW = release("old"), release("new")
DEPLOY, REPLACING = Change("deploy", NEW), Change("deploy", NEW, displaced=("rival",))
LEGACY = ForeignContainer(node="n1", id="c", name="legacy", restart_policy={})
OUTAGE = Outage(since=1, reason="a request failed twice", exact=False)


def turned_off(of):
    recipe = of.recipe.recipe.model_copy(update={"rollout": Rollout(preload=False)})
    return of.model_copy(update={"recipe": of.recipe.model_copy(update={"recipe": recipe})})


CHANGES = {
    "a deploy": (DEPLOY, record(OLD), {"svc"}, True),
    "a rollback": (Change("rollback", OLD), record(NEW), {"svc"}, True),
    "a move off a drained node": (Change("start", OLD, vacated=("n1",)), record(OLD), {"svc"}, True),
    "a first deploy or trial that displaces a service": (REPLACING, record(), {"rival"}, True),
    "a takeover": (Change("deploy", NEW, foreign=(LEGACY,)), record(), set(), True),
    "a first deploy": (DEPLOY, record(), set(), False),
    "what it displaces is down": (REPLACING, record(), set(), False),
    "a deploy to a stopped service": (DEPLOY, record(OLD, desired="stopped"), set(), False),
    "a deploy to a service that is down": (REPLACING, record(OLD), {"rival"}, False),
    "or that has only its health route": (DEPLOY, record(OLD, outage=OUTAGE), {"svc"}, False),
    "a heal of ranks that run": (Change("start", OLD), record(OLD), {"svc"}, False),
    "a heal that falls back": (Change("rollback", OLD, because="it died"), record(NEW), {"svc"}, False),
    "an interrupted run, or a later trial": (DEPLOY, record(OLD, NEW), {"svc"}, False),
    "beside the old release": (Change("deploy", NEW, beside=True), record(OLD), {"svc"}, False),
    "turned off": (Change("deploy", turned_off(NEW)), record(OLD), {"svc"}, False),
}


@pytest.mark.parametrize(("change", "state", "serving", "preloads"), CHANGES.values(), ids=CHANGES)
def test_a_change_preloads_only_where_that_saves_downtime(change, state, serving, preloads):
    assert saves_downtime(change, state, serving.__contains__) == preloads
