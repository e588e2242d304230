"""A cluster's overview, and the states in which runs end."""

import uuid

from prefect import flow

import preheat
from preheat.flows.status import status
from preheat.server.overviews import find_overview
from tests.flows.site import local_cluster


def test_the_overview_follows_each_change_and_each_round(site, prefect_server):
    name = f"c{uuid.uuid4().hex[:8]}"
    local_cluster(site.folder, name=name)

    def overview():
        return find_overview(prefect_server, name)

    deployed = preheat.deploy(f" {site.recipe(nodes=1)}\n", site.cluster, service=" ", return_state=True)
    assert (deployed.name, deployed.type.value, deployed.result().service) == ("Deployed", "COMPLETED", "svc")
    assert overview() is None

    checked = status(site.cluster, return_state=True)
    assert (checked.message, checked.result().services[0].service) == (f"{name}: 1 serving", "svc")
    first = overview()
    assert "| svc | serving |" in first["data"]
    assert site.supervise().name == "Healthy" and overview() == first

    site.crash("n1")
    site.supervise(heal=False)
    assert "| svc | down |" in overview()["data"]

    assert preheat.stop("svc", site.cluster, return_state=True).name == "Stopped"
    assert "| svc | stopped |" in overview()["data"] and overview()["id"] == first["id"]


def test_a_mistake_is_raised_as_it_is_and_ends_the_run_as_refused(site):
    state = preheat.deploy("no-such-recipe", site.cluster, return_state=True)

    assert (state.name, state.type.value) == ("Refused", "FAILED")
    assert state.message.startswith("no-such-recipe on ")
    assert type(state.result(raise_on_failure=False)) is preheat.InputError


def test_a_preview_does_not_pass_for_a_prune(site):
    state = preheat.prune(site.cluster, preview=True, return_state=True)
    assert (state.name, state.message.startswith("here: a preview")) == ("Previewed", True)


def test_a_flows_function_still_returns_its_outcome_inside_another_flow(site):
    assert flow(lambda: preheat.prune.fn(str(site.cluster)), name="mine")().outcome == "pruned"
