"""`preheat tune` on the stand-in: where trials run, what they leave alone, and how a search can end."""

import signal
from pathlib import Path

import pytest

from tests.lab.harness.system import wait_until

WORKLOAD = ("--workload", "concurrency=1", "--workload", "input_len=8", "--workload", "output_len=8")
WORKLOAD += ("--workload", "requests=2")
VERSIONS = "env.STANDIN_VERSION"


def tune(site, recipe, *flags):
    return site.run("tune", recipe, *WORKLOAD, "--out", site.folder / "tuned", *flags)


def remembered(site):
    """All that the nodes keep of the service, apart from its searches and its ranks' logs."""
    paths = site.folder.glob("n*/data/services/svc/**/*.json")
    return {path: path.read_text() for path in paths if "searches" not in path.parts}


def assert_no_trace(site, *services):
    surveyed = site.survey()
    assert (surveyed.services, surveyed.leases, surveyed.holders) == (list(services), {}, {})
    assert not list(site.folder.glob("n*/data/*/*tune*"))


def test_trials_run_side_by_side_unseen_by_clients_and_the_winner_is_promoted(new_site):
    site = new_site(nodes=1, share_nodes=True, gpus_per_node=3)
    recipe = site.recipe("v1", tpot_ms=80)
    site.run("deploy", recipe).expect(0)
    [serving], before = site.cues.ranks(), remembered(site)
    site.hub.reset()
    site.cues.hold("a", "benchmark")
    site.cues.hold("broken", "boot")
    site.cues.spoil("broken")
    tries = ("--try", f"{VERSIONS}=a,broken", "--try", "env.STANDIN_TPOT_MS=10")

    with site.clients() as clients:
        search = tune(site, recipe, *tries)
        site.wait_at(search, "a", "benchmark")
        site.wait_at(search, "broken", "boot")
        plans = [(each.pending or each.current).plan for each in site.survey().states.values()]
        assert sorted(plan.allocation.shares[0].gpus for plan in plans) == [(0,), (1,), (2,)]
        assert clients.versions() == {"v1"}
        status = site.run("status").expect(0).json
        assert [(each["service"], each["state"]) for each in status["services"]] == [("svc", "serving")]
        assert [each["service"] for each in status["searches"]] == ["svc"]
        assert site.supervise().name == "Healthy"
        tune(site, recipe, *tries).expect(2, "svc#tune is locked by")
        site.cues.release()
        found = search.expect(0).json

    assert [trial["outcome"] for trial in found["trials"]] == ["measured", "measured", "did not boot"]
    assert "exited with code" in found["trials"][2]["diagnosis"]
    assert "the stand-in gave up" in found["trials"][2]["log"]
    assert (found["outcome"], found["best"]) == ("tuned", {VERSIONS: "a", "env.STANDIN_TPOT_MS": "10"})
    assert all(words in Path(found["report"]).read_text() for words in ("Pareto", "the stand-in gave up"))
    assert not site.cues.was_asked("a")
    assert (site.cues.ranks(), remembered(site), site.hub.bytes_sent) == ([serving], before, 0)
    assert_no_trace(site, "svc")

    promoted = tune(site, recipe, *tries, "--promote").expect(0, "going on from an earlier run").json
    assert (promoted["outcome"], promoted["confirmations"]) == ("deployed", found["confirmations"])
    assert site.cues.versions() == ["a"]
    assert site.run("deploy", found["recipe"]).expect(0).json["outcome"] == "unchanged"


def test_a_faster_trial_with_worse_answers_cannot_win(new_site):
    site = new_site(nodes=1, gateway=None)
    recipe = site.recipe("v1", keys={"quality": {}}, tpot_ms=1)
    found = tune(site, recipe, "--try", "env.STANDIN_DRIFT=0.5").expect(0).json
    assert [trial["outcome"] for trial in found["trials"]] == ["measured", "failed quality"]
    assert (found["verdict"], found["winner"], found["values"]) == ("no gain", 1, {})
    assert_no_trace(site)
    assert site.run("prune").expect(0).json["removable"] == []


@pytest.fixture
def full_site(new_site):
    """Its one node serves, straight to its clients."""
    site = new_site(nodes=1, gateway=None)
    site.recipe_file = site.recipe("v1", keys={"port": site.port, "host": "127.0.0.1"}, tpot_ms=1)
    site.run("deploy", site.recipe_file).expect(0)
    return site


def test_a_service_is_stopped_only_when_asked_and_comes_back_however_the_search_ends(full_site):
    site, before = full_site, remembered(full_site)
    flags = (site.recipe_file, "--try", f"{VERSIONS}=a,b", "--limit", "ttft_ms=0.001", "--goal", "goodput")
    tune(site, *flags).expect(2, "which would need those of svc", "Pass --replace")

    def held_at(version):
        site.cues.release()
        site.cues.hold(version, "benchmark")
        search = tune(site, *flags, "--replace")
        site.wait_at(search, version, "benchmark")
        assert (site.cues.versions(), site.serving()) == ([version], None)
        return search

    def kill(search):
        search.kill()
        wait_until(lambda: not site.survey().leases, "its leases to end")
        assert site.status().state == "interrupted"

    def assert_restored():
        assert (site.cues.versions(), site.status().state, remembered(site)) == (["v1"], "serving", before)
        assert_no_trace(site, "svc")

    search = held_at("a")
    assert (site.status().state, site.supervise().name) == ("changing", "Locked")
    search.interrupt().expect(130)
    assert_restored()

    search = held_at("b")
    search.process.send_signal(signal.SIGTERM)
    assert search.finish().code
    assert "Trial 1" not in search.output
    assert_restored()

    kill(held_at("b"))
    assert site.supervise().name == "Healthy"
    assert_restored()

    kill(held_at("b"))
    site.run("start", "svc").expect(0)
    assert_restored()

    site.cues.release()
    ended = tune(site, *flags, "--replace").expect(1)
    # Only the first trial has a service to stop.
    assert ended.stderr.count("preloaded") == 1
    found = ended.json
    assert (found["verdict"], found["recipe"], len(found["trials"])) == ("no winner", None, 3)
    assert_restored()
    deploys, measured, cut_short, returns = 1, 3, 4, 5
    assert len(list(site.cues.folder.glob("rank.*"))) == deploys + measured + cut_short + returns

    site.cues.spoil("v1")
    lost = tune(site, *flags, "--replace", "--fresh").expect(3, "svc did not come back").json
    assert (len(lost["trials"]), site.status().state) == (3, "down")
    assert_no_trace(site, "svc")


def test_another_services_run_clears_a_killed_search_and_clients_wait_for_the_guarded_service(new_site):
    site = new_site(nodes=3)
    wide = {"required_nodes": 2, "tensor_parallel_size": 2}
    site.run("deploy", site.recipe("v1", keys=wide, tpot_ms=1), PREHEAT_API_KEY="sesame-0123456789").expect(0)
    site.deploy("other", name="other").expect(0)
    events = site.events()
    site.cues.hold("a", "benchmark")
    site.cues.hold("b", "boot")

    search = tune(site, site.recipe("narrow", tpot_ms=1), "--try", f"{VERSIONS}=a,b", "--replace")
    site.wait_at(search, "a", "benchmark")
    site.wait_at(search, "b", "boot")
    assert site.supervise("other").name == "Healthy"
    with site.clients() as clients:
        search.kill()
        wait_until(lambda: not site.survey().leases, "its leases to end")
        site.run("start", "other").expect(0, "a search that was interrupted")
        assert clients.versions() == {"v1"}
    assert site.supervise().name == "Healthy"
    assert (site.cues.versions(), site.events()) == (["other", "v1", "v1"], events)
    assert not (site.cues.was_asked("a") or site.cues.was_asked("b"))
    assert_no_trace(site, "other", "svc")
