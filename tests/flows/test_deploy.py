"""The flows, called from Python, against a real Prefect server and real processes."""

import time

from preheat.flows.deploy import deploy
from preheat.flows.prefetch import prefetch
from preheat.flows.prune import prune
from preheat.flows.rollback import rollback
from preheat.flows.start import start
from preheat.flows.stop import stop
from tests.flows.site import failure_of
from tests.standin.hub import model_files


def listed(server, kind, outcome, until):
    """Task runs reach the server as events, a moment after they end."""
    only = {"flow_runs": {"id": {"any_": [outcome.run_url.rpartition("/")[2]]}}}
    deadline = time.monotonic() + 60
    while not until(found := server.request("POST", f"/{kind}/filter", only)) and time.monotonic() < deadline:
        time.sleep(0.3)
    return found


def test_a_second_deploy_restarts_nothing_and_keeps_new_deadlines(site):
    first = deploy(site.recipe(), site.cluster)
    pid = site.serving()["pid"]
    second = deploy(site.recipe(boot={"attempts": 7}), site.cluster)

    assert (first.outcome, second.outcome) == ("deployed", "unchanged")
    assert first.downtime_s is None
    assert "Paris" in first.warmup["answer"]
    assert site.serving()["pid"] == pid
    assert site.survey().state("svc").current.plan.boot.attempts == 7


def test_a_run_shows_a_task_for_each_stage_and_node_and_a_relaunch_as_a_retry(site, prefect_server):
    recipe = site.recipe(fault="exit", fault_boots=1, log_line="OSError: [Errno 98] Address already in use")
    outcome = deploy(recipe, site.cluster)

    tasks = listed(prefect_server, "task_runs", outcome, lambda found: "record" in [t["name"] for t in found])
    runs = {task["name"]: task["run_count"] for task in tasks}
    assert {"weights · n1", "weights · n2", "launch · n2", "health gate", "warmup gate"} <= set(runs)
    assert runs["boot"] == 2


def test_a_run_that_rolled_back_is_failed_in_prefect_and_has_its_diagnosis(site, prefect_server):
    good = deploy(site.recipe(version="old"), site.cluster)
    outcome = failure_of(
        deploy, site.recipe(fault="exit", log_line="ValueError: ``` <b>odd</b>"), site.cluster
    )

    assert (outcome.outcome, outcome.exit_code, outcome.release) == ("rolled_back", 1, good.release)
    assert (outcome.error.stage, outcome.error.node) == ("health", "n2")
    assert outcome.downtime_s > 0
    assert site.serving()["version"] == "old"
    [run] = listed(prefect_server, "flow_runs", outcome, bool)
    assert (run["name"], run["state_name"], run["state_type"]) == (
        "deploy svc on here",
        "RolledBack",
        "FAILED",
    )
    assert f"The old release is back: lab/tiny at {good.endpoint}/v1" in run["state"]["message"]
    pages = {each["key"]: each["data"] for each in listed(prefect_server, "artifacts", outcome, bool)}
    assert {"plan", "timeline", "summary"} <= set(pages)
    assert "The old release is back" in pages["diagnosis"]
    assert "Starting to load model" in pages["diagnosis"].partition("log of rank 1 on n2")[2]
    assert "````\nn2: rank 1 exited with code 1: ValueError: ``` <b>odd</b>\n````" in pages["diagnosis"]


def test_a_first_deploy_that_fails_leaves_no_rank(site):
    outcome = failure_of(deploy, site.recipe(fault="exit", exit_code=0), site.cluster)

    assert (outcome.outcome, outcome.exit_code, outcome.endpoint) == ("failed", 1, None)
    assert "rank 1 exited with code 0" in outcome.error.message
    assert site.survey().units == ()
    assert site.survey().state("svc").journal is None


def test_max_downtime_bounds_all_attempts(site):
    recipe = site.recipe(fault="hang", boot={"max_downtime": 1, "attempts": 50, "backoff": 1})
    outcome = failure_of(deploy, recipe, site.cluster)

    assert "within max_downtime" in outcome.error.message
    assert "attempts" not in outcome.error.message


def test_a_cache_that_crashes_the_boot_is_replaced_by_an_empty_one(site):
    deploy(site.recipe(compile_s=0.2), site.cluster)
    outcome = deploy(site.recipe(compile_s=0.2, version="2", fault="stale-cache"), site.cluster)

    assert "trying again with an empty compile cache" in outcome.warnings
    assert not list(site.folder.glob("n*/data/jit/*.set-aside"))


def test_a_launch_clears_the_locks_that_a_killed_build_left(site):
    deploy(site.recipe(), site.cluster)
    [cache] = site.folder.glob("n1/data/jit/*")
    (cache / "op" / "build").mkdir(parents=True)
    names = ["op/build/lock", "op/.ninja_lock", "op/lock_module_gemm", "op/kernel.so"]
    for name in names:
        (cache / name).touch()
    deploy(site.recipe(), site.cluster, force=True)

    assert [name for name in names if (cache / name).exists()] == ["op/kernel.so"]
    assert site.survey().state("svc").previous is None


def test_a_fall_back_to_tcp_is_a_warning_on_an_rdma_cluster(site):
    """It replays NCCL's line: no test has RDMA."""
    recipe = site.recipe(log_line="NCCL INFO NET/Socket : Using [0]eth0", load_s=1.5)
    outcome = deploy(recipe, site.cluster, env=["NCCL_IB_HCA=^none"])

    assert any("TCP" in warning for warning in outcome.warnings)


def test_rollback_stop_and_start_need_neither_the_hub_nor_the_recipe(site):
    deploy(site.recipe(version="one"), site.cluster)
    deploy(recipe := site.recipe(version="two"), site.cluster)
    recipe.unlink()
    site.hub.faults.down = True

    assert rollback("svc", site.cluster).exit_code == 0
    assert site.serving()["version"] == "one"
    assert stop("svc", site.cluster).outcome == "stopped"
    assert site.serving() is None
    assert start("svc", site.cluster).outcome == "started"
    assert site.serving()["version"] == "one"
    assert start("svc", site.cluster).outcome == "unchanged"


def test_automation_is_refused_once_the_record_has_moved_on(site):
    deploy(site.recipe(), site.cluster)
    seen = site.survey().state("svc").seq
    stop("svc", site.cluster)

    assert failure_of(start, "svc", site.cluster, seen=seen).outcome == "refused"
    assert site.serving() is None


def test_a_deploy_without_the_key_that_guards_the_service_is_refused(site, monkeypatch):
    monkeypatch.setenv("PREHEAT_API_KEY", "marker-key")
    deploy(site.recipe(), site.cluster)
    monkeypatch.delenv("PREHEAT_API_KEY")
    outcome = failure_of(deploy, site.recipe(), site.cluster)

    assert (outcome.outcome, outcome.exit_code) == ("refused", 2)
    assert "PREHEAT_API_KEY" in outcome.error.message
    assert site.survey().runs(site.survey().state("svc").current)


def test_a_service_keeps_its_commit_and_prune_keeps_what_was_prefetched(site):
    deploy(site.recipe(), site.cluster)
    commit = site.hub.publish("lab/tiny", model_files(100_000, seed=2))
    assert deploy(site.recipe(), site.cluster).outcome == "unchanged"
    prefetch(site.recipe(), site.cluster, update_model=True)

    assert prune(site.cluster).removed == ()
    assert len(list(site.folder.glob(f"n*/hub/hub/*/snapshots/{commit}"))) == 2
    assert {item.node for item in prune(site.cluster, prefetched=True).removed} == {"n1", "n2"}
    assert not list(site.folder.glob(f"n*/hub/hub/*/snapshots/{commit}"))
    assert start("svc", site.cluster, relaunch=True).outcome == "started"
