"""The quality gate in a deploy, with an engine that changes under one recipe as it would with a new image."""

import json

import pytest

import preheat
from tests import standin
from tests.quality.builds import Build

QUALITY = {"rounds": 1, "time_limit": "1h"}
MARKED = "It is so.<|im_end|>"


class Gated:
    def __init__(self, site):
        self.site, self.build = site, Build(site.folder / "vllm", standin.entrypoint())

    def deploy(self, *flags, keys=None, **quality):
        keys = {"entrypoint": self.build.entrypoint, "quality": QUALITY | quality} | (keys or {})
        return self.site.deploy("v1", *flags, keys=keys, tpot_ms=1)

    def turns(self, rank=-1, **settings):
        """The rank that runs now, with no restart."""
        found = self.site.cues.ranks()[rank]
        standin.ask(f"http://127.0.0.1:{found.port}/standin/settings", settings)


@pytest.fixture
def gated(new_site):
    return Gated(new_site(nodes=1, gateway=None))


def artifact(server, key):
    return server.request("GET", f"/artifacts/{key}/latest")["data"]


def test_drift_rolls_back_whatever_is_skipped_or_forced_until_it_is_accepted(gated, prefect_server):
    first = gated.deploy().expect(0, "quality reference").json
    gated.build.becomes(STANDIN_SAYS="Other words come out now.")

    run = gated.deploy("--force", "--no-bench").expect(1, "asking again", "--accept-drift")

    assert (run.json["outcome"], run.json["error"]["stage"]) == ("rolled_back", "quality")
    assert (run.json["release"], run.json["quality"]["verdict"]["compared_with"]) == (first["release"],) * 2
    assert "reference: 'A small engine" in run.stderr
    assert "answer:    'Other words come out now.'" in run.stderr
    shown = artifact(prefect_server, "quality-svc")
    assert "| reference | A small engine" in shown and r"| answer | Other words come out now\. |" in shown
    compared = gated.site.run("compare", "svc").expect(0, "as its answers failed").json
    assert compared["quality"]["worst"][0]["answer"] == "Other words come out now."

    accepted = gated.deploy("--force", "--accept-drift").expect(0, "the answers have changed").json
    verdict = gated.deploy("--force").expect(0).json["quality"]["verdict"]
    assert (verdict["outcome"], verdict["compared_with"]) == ("passed", accepted["release"])


def test_changed_flags_may_drift_but_not_leak_markers_or_fall_below_a_floor(gated):
    gated.deploy().expect(0)
    (cases := gated.site.folder / "cases.jsonl").write_text(json.dumps({"prompt": "Hi", "expect": "engine"}))
    floors = {"cases": str(cases), "floors": {"cases": 1}}

    gated.deploy("--env", f"STANDIN_SAYS={MARKED}", "--accept-drift").expect(1, "leaks the marker <|im_end|>")
    gated.deploy("--env", "STANDIN_SAYS=Hello.", **floors).expect(1, "0 of 1 own cases are right")
    run = gated.deploy("--env", "STANDIN_DRIFT=0.2", **floors).expect(0, "the drift on plain text is 0.200")

    assert run.json["quality"]["verdict"]["outcome"] == "reference"


def test_a_release_from_before_the_gate_gives_its_reference_while_it_serves(gated):
    old = gated.deploy(enabled=False).expect(0).json["release"]
    gated.build.becomes(STANDIN_DRIFT=0.2)

    run = gated.deploy("--force").expect(1).json

    assert (run["outcome"], run["quality"]["verdict"]["compared_with"]) == ("rolled_back", old)
    assert list(run["stages"]).index("reference") < list(run["stages"]).index("stop")


def test_eval_finds_a_replica_that_went_wrong_later_and_restarts_nothing(new_site):
    gated = Gated(new_site(nodes=2))
    site, report = gated.site, gated.site.folder / "answers.html"
    gated.deploy(keys={"replicas": 2}).expect(0)
    pids = [rank.pid for rank in site.cues.ranks()]
    assert preheat.evaluate("svc", site.cluster).quality["verdict"]["outcome"] == "passed"

    gated.turns(says="<i>Other</i> words.")
    run = site.run("eval", "svc", "--html", report).expect(1, "the evaluation failed, and svc is serving")

    assert run.json["error"]["stage"].endswith("2 quality")
    assert "&lt;i&gt;Other&lt;/i&gt; words." in report.read_text()
    gated.turns(0, says="<i>Other</i> words.")
    site.run("eval", "svc").expect(1, "replicas svc and svc#2: the answers failed twice")
    assert gated.deploy("--accept-drift", keys={"replicas": 2}).expect(0).json["outcome"] == "unchanged"
    site.run("eval", "svc").expect(0)
    assert [rank.pid for rank in site.cues.ranks()] == pids
    site.run("eval", "other").expect(2, "other")


def test_no_client_reaches_a_release_that_is_worse(new_site):
    gated = Gated(new_site(nodes=2))
    gated.deploy().expect(0)
    gated.build.becomes(STANDIN_DRIFT=0.2, STANDIN_VERSION="worse")

    with gated.site.clients() as clients:
        assert gated.deploy("--force").expect(1).json["error"]["stage"] == "quality"
        gated.site.assert_settled(clients, "v1")

    assert not gated.site.cues.was_asked("worse")
