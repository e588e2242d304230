"""A cluster's overview, and the states in which runs end."""

import socket
import uuid

from prefect import flow

import preheat
from preheat.flows.status import status
from preheat.server.overviews import find_overview
from preheat.state.status import status_after_a_run
from preheat.state.survey import survey
from tests.flows.site import local_cluster


def test_the_overview_follows_each_change_and_each_round(site, prefect_server):
    name = f"c{uuid.uuid4().hex[:8]}"
    local_cluster(site.folder, name=name)

    def overview():
        return find_overview(prefect_server, name)

    def summary(state):
        run = {"flow_run_id": {"any_": [str(state.state_details.flow_run_id)]}, "key": {"any_": ["summary"]}}
        found = prefect_server.request("POST", "/artifacts/filter", {"artifacts": run})
        return "".join(each["data"] for each in found)

    deployed = preheat.deploy(f" {site.recipe(nodes=1)}\n", site.cluster, service=" ", return_state=True)
    assert (deployed.name, deployed.type.value, deployed.result().service) == ("Deployed", "COMPLETED", "svc")
    assert overview() is None

    checked = status(site.cluster, return_state=True)
    assert (checked.message, checked.result().services[0].service) == (f"{name}: 1 serving", "svc")
    first = overview()
    assert "| svc | serving |" in first["data"]
    healthy = site.supervise()
    assert (healthy.name, overview(), summary(healthy)) == ("Healthy", first, "")
    assert f". Serving now: lab/tiny at http://127.0.0.1:{site.port}/v1" in healthy.message

    small = {"concurrency": [1], "input_len": [8], "output_len": [2], "requests": 1}
    measured = preheat.benchmark("svc", site.cluster, **small, return_state=True)
    assert measured.message.startswith(f"svc on {name}: measured at 1 point. Serving now: lab/tiny at")
    assert "Serving now" in summary(measured)

    site.crash("n1")
    down = site.supervise(heal=False)
    assert down.message.endswith(" svc is down.") and "| svc | down |" in summary(down)
    assert "| svc | down |" in overview()["data"]

    assert preheat.stop("svc", site.cluster, return_state=True).name == "Stopped"
    assert "| svc | stopped |" in overview()["data"] and overview()["id"] == first["id"]


def test_a_last_look_does_not_wait_again_for_a_node_that_never_answered(site, monkeypatch):
    monkeypatch.setattr("preheat.state.status.monitor._SECOND_CALL_S", 0)
    with socket.create_server(("127.0.0.1", 0)) as mute:
        site.edit_cluster(n2={"host": "127.0.0.1", "port": mute.getsockname()[1]})
        with site.fleet() as fleet:
            survey(fleet, ["n1"])
            up, silent = status_after_a_run(fleet).nodes
    assert (up.reachable, silent.error) == (True, "the node did not answer in time")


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
