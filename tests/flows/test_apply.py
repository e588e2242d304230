"""`preheat apply`, and a service's `active` hours, on local nodes."""

import json
import os
import subprocess
import sys
import threading
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
import tomlkit

import preheat
from preheat.deployments.definitions import definitions
from preheat.deployments.services import listed_services, read_serve_file
from preheat.flows.apply import apply
from preheat.flows.shifts import Timekeeper
from preheat.server.applying import looked_at
from tests import standin
from tests.flows.site import failure_of


def hours(opens, closes):
    """In hours from now."""
    ends = (datetime.now(UTC) + timedelta(hours=each) for each in (opens, closes))
    return "-".join(f"{end:%H:%M}" for end in ends)


class Repo:
    """A serve file for a site, whose services each take one node."""

    def __init__(self, site):
        self.site, self.path, self._recipes = site, site.folder / "serve.toml", {}

    def entry(self, name, **keys):
        if name not in self._recipes:
            self._recipes[name] = self.site.recipe(name, name, {"port": standin.free_port()})
        return {"recipe": str(self._recipes[name]), "cluster": self.site.cluster.name, **keys}

    def lists(self, path=None, **services):
        path = path or self.path
        entries = [self.entry(name, **keys) for name, keys in services.items()]
        path.write_text(tomlkit.dumps({"timezone": "UTC", "services": entries}))
        return path

    def steps(self, path=None):
        with looked_at(path or self.path) as application:
            return [f"{step.action} {step.service}" for step in application.steps]

    def serving(self):
        states = self.site.survey().states
        return {name: state.serving.plan.nodes for name, state in states.items() if state.serving}

    def round(self, service):
        """With the parameters that `serve` gives it."""
        config = read_serve_file(self.path)
        found = definitions(config, listed_services(config, self.path))
        [its] = (each for each in found if (each.flow_name, each.service) == ("supervise", service))
        return preheat.supervise(
            **its.parameters | {"cluster": str(self.site.cluster)}, return_state=True
        ).name

    def command(self, *flags, **env):
        words = [Path(sys.executable).with_name("preheat"), "apply", self.path, *flags]
        return subprocess.run(
            words, stdin=subprocess.DEVNULL, capture_output=True, text=True, env=os.environ | env
        )


@pytest.fixture
def repo(new_site):
    return Repo(new_site(nodes=2, gateway=None))


def test_a_file_is_applied_edited_and_emptied(repo):
    repo.lists(chat={}, embed={"nodes": ["n1"]})
    unasked = repo.command("--json")
    assert (unasked.returncode, repo.serving()) == (2, {}), unasked.stderr
    assert "deploy  chat on here" in unasked.stderr and "--yes" in unasked.stderr
    assert {step["service"] for step in json.loads(unasked.stdout)["steps"]} == {"chat", "embed"}

    assert apply(repo.path).outcome == "applied"
    assert repo.serving() == {"chat": ("n2",), "embed": ("n1",)}
    assert apply(repo.path).outcome == "unchanged"

    other = repo.lists(repo.path.with_name("other.toml"), chat={})
    assert (apply(other).steps, len(repo.serving())) == ((), 2)

    repo.lists(coder={"set": {"max-num-seqs": 16}, "env": ["STANDIN_VERSION=edited"]})
    checked = repo.command("--check", "--json", PYTHONPROFILEIMPORTTIME="1")
    found = json.loads(checked.stdout)
    assert checked.returncode == 1 and not [n for n in checked.stderr.splitlines() if n.endswith("| prefect")]
    assert [(step["action"], step["service"]) for step in found["steps"]] == [
        ("remove", "embed"),
        ("deploy", "coder"),
    ]
    assert "other.toml" in found["left_alone"]["chat@here"]

    assert "deploy coder" in failure_of(apply, repo.path, ["remove embed@here"]).error.message
    apply(repo.path)
    assert repo.serving() == {"chat": ("n2",), "coder": ("n1",)}
    assert sorted(repo.site.cues.versions()) == ["chat", "edited"]
    assert "16" in repo.site.survey().state("coder").current.plan.ranks[0].args

    repo.lists()
    assert repo.steps() == ["remove coder"]


def test_a_set_that_does_not_fit_changes_nothing_and_a_failure_stops_no_other(repo):
    repo.lists(a={}, b={}, c={})
    refused = failure_of(apply, repo.path)
    assert (refused.exit_code, repo.site.survey().states) == (2, {})
    assert "do not fit on here together" in refused.error.message

    repo.lists(a={"set": ["model=lab/missing"]}, b={})
    failed = failure_of(apply, repo.path)
    assert (failed.exit_code, [*repo.serving()]) == (1, ["b"])
    assert [bool(step.failure) for step in failed.steps] == [True, False]


def test_two_models_take_turns_on_one_node(repo, monkeypatch):
    def is_day(day, **night):
        now, later = {"nodes": ["n1"], "active": hours(-1, 2)}, {"nodes": ["n1"], "active": hours(3, 5)}
        repo.lists(day=now if day else later, night=(later if day else now) | night)

    staged = {"STANDIN_VERSION": "staged"}
    is_day(True, env=staged)
    assert [step.action for step in apply(repo.path).steps] == ["deploy", "stage"]
    assert (repo.steps(), repo.round("night"), repo.serving()) == ([], "Inactive", {"day": ("n1",)})

    is_day(False)
    endings, waiting, leaving = [], threading.Event(), Timekeeper._leaving
    monkeypatch.setattr(Timekeeper, "_leaving", lambda *given: (leaving(*given), waiting.set())[0])
    night = threading.Thread(target=lambda: endings.append(repo.round("night")))
    night.start()
    assert waiting.wait(120)
    assert repo.round("day") == "Stopped"
    night.join()
    assert (endings, repo.site.cues.versions()) == (["Deployed"], ["staged"])

    preheat.stop("night", repo.site.cluster)
    assert (repo.round("night"), repo.serving()) == ("Stopped", {})

    # A staged change that fails gives way to the recorded release.
    broken = {"nodes": ["n1"], "set": {"entrypoint": ["false"]}}
    repo.lists(day=broken | {"active": hours(3, 5)}, night={"active": hours(6, 7), "env": staged})
    assert [step.action for step in apply(repo.path).steps] == ["stage"]
    repo.lists(day=broken | {"active": hours(-1, 2)})
    assert (repo.round("day"), repo.site.cues.versions()) == ("Started", ["day"])
    assert repo.steps() == ["remove night", "deploy day"]


@pytest.mark.parametrize("has_hours", [False, True])
def test_a_first_deploy_takes_the_overrides_and_backs_off_if_it_fails(repo, has_hours):
    repo.lists(chat={"set": ["model=lab/missing"]} | ({"active": hours(-1, 2)} if has_hours else {}))
    assert [repo.round("chat"), repo.round("chat")] == ["Refused", "BackingOff"]
