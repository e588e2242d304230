"""See what would change, see what changed, and go back."""

import json
import shutil

import pytest

import preheat
from preheat.cli.main import run
from tests.flows.site import failure_of
from tests.standin.hub import model_files


@pytest.fixture
def command(site, capsys):
    """A read-only command, run in this process."""

    def said(*words):
        capsys.readouterr()
        assert not run([*map(str, words), "--cluster", str(site.cluster)])
        out = capsys.readouterr().out
        return json.loads(out) if "--json" in words else out

    return said


def lines_of(changes):
    return [f"{each['what']}: {each['before']} -> {each['after']}" for each in changes]


def test_plan_foretells_what_deploy_does_and_history_tells_it_afterwards(site, command):
    def recipe(seqs, **keys):
        return site.recipe(nodes=1, args=["--max-num-seqs", seqs], **keys)

    assert command("plan", recipe("8"), "--json")["changes"] == []
    first = preheat.deploy(recipe("8"), site.cluster).release
    same = command("plan", recipe("8"), "--json")
    assert (same["changes"], same["restarts"]) == ([], False)
    assert command("compare", "svc", recipe("8"), "--json")["differences"] == []
    assert command("compare", recipe("16"), "svc", "--json")["differences"] == [
        {"setting": "--max-num-seqs", "a": "16", "b": "8"}
    ]

    patient = recipe("8", boot={"attempts": 5})
    assert command("plan", patient).startswith(
        f"Changes to svc, release {first}:\n  boot.attempts: 3 -> 5\nA deploy needs no restart.\n"
    )
    assert preheat.deploy(patient, site.cluster).outcome == "unchanged"
    assert "restarts it, because of --force" in command("plan", patient, "--force")

    wider = recipe("16", boot={"attempts": 5})
    planned = command("plan", wider, "--json")
    assert (lines_of(planned["changes"]), planned["restarts"]) == (["--max-num-seqs: 8 -> 16"], True)
    assert "A deploy restarts it.\nThe old release stops first, so there is downtime" in command(
        "plan", wider
    )
    assert preheat.deploy(wider, site.cluster).downtime_s > 0

    assert planned["changes"][0] in command("history", "svc", "--json")["events"][-1]["changes"]
    told = command("history", "svc").splitlines()
    assert "  --max-num-seqs: 8 -> 16" in told and max(map(len, told)) <= 80

    site.crash("n1")
    assert command("plan", wider).startswith("No changes to svc")
    assert "restarts it, because it is not serving" in command("plan", wider)


def test_a_rollback_reaches_past_a_prune_an_edited_mod_and_a_node_that_has_left(site):
    site.hub.publish("lab/other", model_files(50_000))
    mod, trace = site.folder / "mods" / "mod.sh", site.folder / "trace"
    mod.parent.mkdir()

    def deploy(version, model, node):
        mod.write_text(f"echo {version} > {trace}\n")
        keys = {"model": model, "mods": {"commands": [{"command": "sh /mods/mod.sh"}]}}
        return preheat.deploy(site.recipe(nodes=1, keys=keys, version=version), site.cluster, nodes=[node])

    first = deploy("one", "lab/tiny", "n1").release
    deploy("two", "lab/other", "n2")
    third = deploy("three", "lab/other", "n2").release
    removed = " ".join(each.what for each in preheat.prune(site.cluster).removed)
    assert "lab/tiny" in removed and "mods" in removed
    shutil.rmtree(mod.parent)
    site.edit_cluster(n1=None)

    current = failure_of(preheat.rollback, "svc", site.cluster, to=third)
    assert (current.exit_code, current.error.message) == (2, f"{third} is the current release of svc already")
    back = preheat.rollback("svc", site.cluster, to=first[:-1])
    assert (back.outcome, back.release, back.model) == ("rolled_back", first, "lab/tiny")
    assert (site.serving()["version"], trace.read_text()) == ("one", "one\n")
    history = preheat.history("svc", site.cluster)
    assert (history.current, history.previous) == (first, third)
    assert "model: lab/other -> lab/tiny" in map(str, history.events[-1].changes)


def test_every_replica_goes_back_and_their_number_stays_as_it_was_set(new_site):
    site = new_site(nodes=1, share_nodes=True, gpus_per_node=3)
    first, *_ = (preheat.deploy(site.recipe(each), site.cluster).release for each in ("v1", "v2", "v3"))
    preheat.deploy(site.recipe("v3", keys={"replicas": 2}), site.cluster)
    back = preheat.rollback("svc", site.cluster, to=first)
    assert (back.outcome, back.release, back.replicas) == ("rolled_back", first, 2)
    assert site.cues.versions() == ["v1", "v1"]
