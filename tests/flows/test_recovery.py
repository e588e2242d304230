"""What the next run does with what an earlier one left."""

import shutil
import subprocess
import threading
import time

import pytest

from preheat.flows.deploy import deploy
from preheat.flows.start import start
from preheat.flows.stop import stop
from preheat.state.serving import is_serving
from tests.flows.site import failure_of
from tests.standin.hub import model_files


def as_if_killed_before_the_record(site):
    def unrecord(state):
        journal = {
            "action": "deploy",
            "target": state["current"],
            "began_at": time.time(),
            "restore": ["svc"],
        }
        state.update(journal=journal, current=state["previous"], previous=None)

    deploy(site.recipe(version="old"), site.cluster)
    deploy(site.recipe(version="new"), site.cluster)
    site.rewrite_state(unrecord)


def test_a_refused_run_leaves_an_interrupted_deploys_ranks_serving_for_the_next_to_finish(site):
    as_if_killed_before_the_record(site)
    pid = site.serving()["pid"]

    assert failure_of(deploy, site.recipe(), site.cluster, set=["model=lab/typo"]).exit_code == 2
    finished = start("svc", site.cluster)
    assert (finished.outcome, finished.downtime_s) == ("deployed", None)
    assert site.serving()["pid"] == pid


def test_a_failure_after_an_interrupted_deploy_goes_back_to_the_last_release_that_passed(site):
    as_if_killed_before_the_record(site)

    assert failure_of(deploy, site.recipe(fault="exit"), site.cluster).outcome == "rolled_back"
    assert site.serving()["version"] == "old"


def test_a_rollback_that_could_not_be_recorded_is_not_done_again(site):
    def unrecord(state):
        target = {
            **state["current"],
            "id": "failed",
            "plan": {**state["current"]["plan"], "fingerprint": "x"},
        }
        state["journal"] = {"action": "deploy", "target": target, "began_at": 1, "restore": ["svc"]}

    deploy(site.recipe(), site.cluster)
    pid = site.serving()["pid"]
    site.rewrite_state(unrecord)
    start("svc", site.cluster)

    assert site.serving()["pid"] == pid
    assert site.survey().state("svc").history[-1].downtime_s is None


def test_a_record_made_while_the_old_nodes_were_away_outranks_theirs(site):
    for _ in range(2):
        deploy(site.recipe(version="old"), site.cluster)
        stop("svc", site.cluster)
    stale = (site.folder / "n1/data/services/svc/state.json").read_text()
    for folder in site.folder.glob("n*/data/services"):
        shutil.rmtree(folder)
    new = deploy(site.recipe(version="new"), site.cluster)
    (site.folder / "n1/data/services/svc/state.json").write_text(stale)

    assert site.survey().state("svc").serving.id == new.release


@pytest.mark.parametrize("lost", ["n*/data/services", "n2/hub/hub/models--lab--tiny/blobs"])
def test_a_running_release_that_could_not_be_restored_is_not_stopped(site, lost):
    deploy(site.recipe(), site.cluster)
    pid = site.serving()["pid"]
    site.hub.publish("lab/other", model_files(1000, seed=5))
    for folder in site.folder.glob(lost):
        shutil.rmtree(folder)
    outcome = failure_of(deploy, site.recipe(), site.cluster, set=["model=lab/other"])

    assert outcome.exit_code == 2
    assert "could not be restored" in outcome.error.message
    assert site.serving()["pid"] == pid


def test_a_boot_that_outlasts_the_warm_deadline_gets_the_cold_one_next(site):
    deploy(site.recipe(load_s=1.5, boot={"warm_timeout": 0.5, "attempts": 2}), site.cluster)
    outcome = start("svc", site.cluster, relaunch=True)

    assert outcome.outcome == "started"
    assert any("warm_timeout" in warning for warning in outcome.warnings)


def test_a_worker_that_dies_under_the_benchmark_is_the_one_reported(site):
    def kill_the_worker():
        while not any(site.folder.glob("n2/data/jit/*/.preheat-passed/*")) and not ended.wait(0.05):
            pass
        site.crash("n2")

    ended = threading.Event()
    threading.Thread(target=kill_the_worker, daemon=True).start()
    endless = ["benchmark.enabled=true", "benchmark.concurrency=[1]", "benchmark.requests=5000"]
    outcome = failure_of(deploy, site.recipe(), site.cluster, set=endless)
    ended.set()

    assert (outcome.error.stage, outcome.error.node) == ("benchmark", "n2")
    assert "rank 1 exited" in outcome.error.message


def test_a_worker_that_dies_under_the_probe_is_not_said_to_run(site, monkeypatch):
    def ask(*arguments):
        site.crash("n2")
        return is_serving(*arguments)

    deploy(site.recipe(), site.cluster)
    monkeypatch.setattr("preheat.state.condition.is_serving", ask)
    outcome = deploy(site.recipe(), site.cluster)

    assert outcome.outcome == "deployed"
    assert site.serving()
    assert [warning.partition(":")[0] for warning in outcome.warnings] == ["a request failed twice"]


def test_a_log_that_cannot_be_written_does_not_stop_a_rollback(site):
    deploy(site.recipe(version="old"), site.cluster)
    with subprocess.Popen(
        site.command("deploy", site.recipe(fault="exit")), stderr=subprocess.PIPE
    ) as process:
        process.stderr.close()

    assert process.returncode == 1
    assert site.survey().state("svc").history[-1].outcome == "rolled_back"
    assert site.serving()["version"] == "old"
