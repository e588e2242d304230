"""What a command loads and starts before it does its work. `make bench ARGS=commands` times it."""

import json
import subprocess
import sys

from prefect import Flow

import preheat
from preheat.cli.main import run
from preheat.nodes.local import LocalTransport
from preheat.server.connecting import dialling_ahead, take_dialled
from preheat.spec.loading import load_cluster, load_recipe

# A module that is deferred has no file.
LISTING_MODULES = """
import json, sys
from preheat.cli import main

def run(words, run=main.run, file=sys.argv.pop(1)):
    code = run(words)
    loaded = [name for name, module in list(sys.modules.items()) if getattr(module, "__file__", None)]
    with open(file, "w") as listing:
        json.dump(loaded, listing)
    return code

main.run = run
main.main()
"""
NEVER = {"click", "docker", "fastapi", "huggingface_hub", "matplotlib", "paramiko"}


def loaded_by(site, *words):
    listing = site.folder / "modules.json"
    program = [sys.executable, "-c", LISTING_MODULES, listing, *words, "--cluster", site.cluster, "--json"]
    done = subprocess.run(program, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout), set(json.loads(listing.read_text()))


def test_status_and_a_deploy_with_nothing_to_change_load_only_what_they_use(site, prefect_server):
    recipe = site.recipe()
    preheat.deploy(recipe, site.cluster)

    shown, modules = loaded_by(site, "status")
    assert shown["services"][0]["state"] == "serving" and "pydantic" in modules
    assert modules & {*NEVER, "httpx", "jsonschema", "prefect"} == set()

    outcome, modules = loaded_by(site, "deploy", recipe)
    assert outcome["outcome"] == "unchanged" and "prefect.flow_engine" in modules
    assert modules & {*NEVER, "prefect.blocks.notifications", "prefect.blocks.webhook"} == set()

    recorded = prefect_server.request("GET", f"/flow_runs/{outcome['run_url'].rpartition('/')[2]}")
    assert (recorded["state_name"], recorded["parameters"]["recipe"]) == ("Unchanged", str(recipe))
    of_the_run = {"flow_runs": {"id": {"any_": [recorded["id"]]}}}
    assert "summary" in [
        each["key"] for each in prefect_server.request("POST", "/artifacts/filter", of_the_run)
    ]
    assert prefect_server.request(
        "POST", "/logs/filter", {"logs": {"flow_run_id": {"any_": [recorded["id"]]}}}
    )


def test_a_run_takes_the_connections_that_were_dialled_for_it(site, monkeypatch):
    agents, open_directly = [], LocalTransport.open

    def record(transport, argv):
        agents.append(argv)
        return open_directly(transport, argv)

    monkeypatch.setattr(LocalTransport, "open", record)
    with dialling_ahead(str(site.cluster)):
        assert preheat.prefetch(site.recipe(), site.cluster).outcome == "prefetched"
    assert len(agents) == 2
    assert run(["status", "--cluster", str(site.cluster)]) == 0
    assert len(agents) == 4


def test_connections_are_not_taken_once_the_cluster_file_has_changed(site):
    with dialling_ahead(str(site.cluster)):
        site.edit_cluster(3)
        assert take_dialled(str(site.cluster), load_cluster(site.cluster)) is None


def test_a_flows_schema_and_stored_parameters_are_those_that_prefect_would_make(site):
    plain = Flow(preheat.deploy.fn)
    assert "keep_image" in preheat.deploy.parameters.properties
    assert preheat.deploy.parameters == plain.parameters
    given = {
        "recipe": load_recipe(site.recipe()),
        "cluster": "a",
        "nodes": ["n1"],
        "force": True,
        "set": None,
    }
    assert preheat.deploy.serialize_parameters(given) == plain.serialize_parameters(given)
