"""What a run believes of a record is what the nodes hold."""

import json

import pytest

from preheat import deploy, start, stop
from preheat.errors import PreheatError
from preheat.state import ledger
from tests.flows.site import failure_of


@pytest.fixture
def fail_writes(monkeypatch):
    """No node takes a state for which the test's function is true."""

    def install(fails):
        def write(nodes, service, path, text):
            if path == ledger.STATE and fails(json.loads(text)):
                raise PreheatError("No space left on device")
            return written(nodes, service, path, text)

        monkeypatch.setattr(ledger, "write_document", write)

    written = ledger.write_document
    return install


def is_commit(state):
    return bool(state["history"]) and state["history"][-1]["outcome"] == "deployed" and not state["journal"]


def test_a_release_that_cannot_be_recorded_is_rolled_back(site, fail_writes):
    old = deploy(site.recipe(version="old"), site.cluster)
    fail_writes(is_commit)

    outcome = failure_of(deploy, site.recipe(version="new"), site.cluster)

    assert (outcome.outcome, outcome.error.stage, outcome.release) == ("rolled_back", "record", old.release)
    assert (site.serving()["version"], site.status().state, site.status().release) == (
        "old",
        "serving",
        old.release,
    )


def test_a_replace_is_recorded_for_both_services_or_for_neither(site, fail_writes):
    deploy(site.recipe(version="old"), site.cluster)
    rival = site.recipe("rival", version="rival")

    fail_writes(is_commit)
    assert failure_of(deploy, rival, site.cluster, replace=True).outcome == "rolled_back"
    assert (site.serving()["version"], site.status().state) == ("old", "serving")

    fail_writes(lambda state: state["service"] == "svc")
    assert deploy(rival, site.cluster, replace=True).outcome == "deployed"
    assert (site.status().state, site.status("rival").state) == ("stopped", "serving")
    assert site.supervise().name == "Stopped"


def test_a_stop_that_cannot_be_recorded_stops_the_ranks_and_says_that_it_will_not_last(site, fail_writes):
    deploy(site.recipe(), site.cluster)
    fail_writes(lambda _: True)

    outcome = failure_of(stop, "svc", site.cluster)

    assert "supervision will start it again" in outcome.error.message
    assert site.serving() is None


def test_a_heal_that_cannot_be_recorded_keeps_its_ranks_for_the_next_round(site, fail_writes):
    deploy(site.recipe(), site.cluster)
    site.crash("n2")
    fail_writes(lambda state: not state["journal"])

    assert any("was not written" in warning for warning in start("svc", site.cluster).warnings)

    pid = site.serving()["pid"]
    fail_writes(lambda _: False)
    assert (site.supervise().name, site.status().state, site.serving()["pid"]) == ("Healed", "serving", pid)
