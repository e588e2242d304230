"""A record outlives its node, and a run reports only what happened."""

import json
import os
import shutil
import signal
import subprocess
import time

from preheat import deploy, history, start, stop
from preheat.cli.main import run
from tests import standin
from tests.flows.site import failure_of
from tests.lab.harness import wait_until


def test_a_service_whose_only_node_is_off_is_shown_with_its_newest_release_and_as_stale(site):
    deploy(site.recipe(nodes=1, version="old"), site.cluster, nodes=["n2"])
    deploy(site.recipe(nodes=1, version="moved"), site.cluster, nodes=["n1"])
    newest = deploy(site.recipe(nodes=1, version="new"), site.cluster)
    assert not site.status().stale

    with site.unreachable("n1"):
        found = site.status()
        assert (found.release, found.state, found.stale) == (newest.release, "down", True)
        assert "may be out of date" in site.preheat("status").stdout
        assert history("svc", site.cluster).stale
        assert site.supervise(recipe=str(site.folder / "svc.toml")).name == "Unreachable"


def test_logs_do_not_take_a_rank_that_is_out_of_reach_for_one_that_has_ended(site, capsys):
    def logs(*words):
        return run(["logs", "svc", "--cluster", str(site.cluster), *words]), capsys.readouterr().err

    deploy(site.recipe(nodes=1), site.cluster, nodes=["n2"])
    with site.unreachable("n2"):
        code, said = logs()
        assert code == 2 and "n2 cannot be reached" in said and "has no saved logs" not in said

    deploy(site.recipe(nodes=1), site.cluster, nodes=["n1"])
    with site.unreachable("n1"):
        code, said = logs()
        assert code == 0 and "n1 cannot be reached, and ranks may be running there" in said
        assert "there is no rank" not in logs("--rank", "1")[1]

    stop("svc", site.cluster)
    assert "No rank is running" in logs()[1]


def test_a_node_that_returns_brings_its_events_and_loses_its_leftover_rank(site):
    old = deploy(site.recipe(nodes=1), site.cluster)
    site.rewrite_state(
        lambda state: state["rejected"].update({"sha256:bad": {"at": 1, "reason": "it failed"}})
    )
    # As an earlier preheat left it, with no copy on the other node.
    shutil.rmtree(site.folder / "n2/data/services")
    with site.unreachable("n1"):
        new = deploy(site.recipe(nodes=1, keys={"port": standin.free_port()}), site.cluster, nodes=["n2"])

    merged, found = history("svc", site.cluster), site.status()
    assert (
        [event.release for event in merged.events]
        == [merged.previous, merged.current]
        == [old.release, new.release]
    )
    assert list(merged.rejected) == ["sha256:bad"]
    assert (found.state, [(rank.node, rank.leftover) for rank in found.ranks]) == (
        "serving",
        [("n2", False), ("n1", True)],
    )

    state = site.supervise()
    assert (state.name, site.serving()) == ("Healthy", None)
    assert "left behind: rank 0 on n1" in state.message
    assert [(rank.node, rank.started_at) for rank in site.status().ranks] == [
        ("n2", found.ranks[0].started_at)
    ]


def test_supervision_gives_a_record_the_copies_that_it_lacks(site):
    release = deploy(site.recipe(nodes=1), site.cluster).release
    shutil.rmtree(site.folder / "n2/data/services")

    site.supervise()

    with site.unreachable("n1"):
        assert site.status().release == release


def test_a_stop_that_misses_a_worker_fails_and_is_finished_by_the_next(site):
    deploy(site.recipe(), site.cluster)

    with site.unreachable("n2"):
        for _ in range(2):
            run = site.preheat("stop", "svc")
            assert run.returncode == 1
            assert "its ranks on n2 could not be stopped" in run.stderr
            assert "is stopped" not in run.stdout + run.stderr
        assert site.status().state == "stopping"

    assert stop("svc", site.cluster).outcome == "stopped"
    assert (site.status().state, site.survey().units) == ("stopped", ())


def test_a_stop_that_reaches_none_of_its_nodes_is_finished_by_supervision_and_never_undone(site):
    deploy(site.recipe(nodes=1), site.cluster)
    with site.unreachable("n1"):
        assert failure_of(stop, "svc", site.cluster).exit_code == 1
        assert site.supervise().name == "Stopped"
    assert site.serving()

    assert site.supervise().name == "Stopped"

    assert (site.serving(), site.status().state) == (None, "stopped")
    assert [event.outcome for event in site.events()] == ["deployed", "failed", "stopped"]


def test_a_stop_waits_for_a_node_that_has_left_the_cluster_file(site):
    deploy(site.recipe(nodes=1), site.cluster)
    site.edit_cluster(n1=None)
    assert [failure_of(stop, "svc", site.cluster).exit_code for _ in range(2)] == [1, 1]

    site.edit_cluster(n1={"name": "back"})

    assert (site.supervise().name, site.serving()) == ("Stopped", None)


def test_a_controller_that_wakes_after_another_run_has_finished_says_what_serves(site):
    deploy(site.recipe(version="old"), site.cluster)
    command = site.command("deploy", site.recipe(version="new", load_s=3), "--json")
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as sleeper:
        try:
            next(line for line in sleeper.stderr if "health" in line)
            sleeper.send_signal(signal.SIGSTOP)
            # Its agents end, and its leases run out, as after two minutes of silence.
            for path in site.folder.glob("n*/data/leases/*"):
                lease = json.loads(path.read_text())
                os.kill(lease["agent"], signal.SIGKILL)
                path.write_text(json.dumps(lease | {"agent": None, "renewed_at": 0}))
            wait_until(lambda: site.takes(None), "the new ranks")
            finished = start("svc", site.cluster)
        finally:
            sleeper.send_signal(signal.SIGCONT)
        printed, said = sleeper.communicate()

    assert (sleeper.returncode, json.loads(printed)["release"]) == (1, finished.release)
    assert "svc is serving" in said
    assert "DOWN" not in said
    assert site.serving()["version"] == "new"


def test_history_tells_of_a_crash_and_counts_the_outage_from_it(site):
    deploy(site.recipe(nodes=1), site.cluster)
    os.kill(site.serving()["pid"], signal.SIGKILL)
    wait_until(lambda: site.status().state == "down", "the rank to die")
    [ended] = site.folder.glob("n1/data/processes/*/*/exit")
    os.utime(ended, (crashed_at := time.time() - 25, crashed_at))

    site.supervise()

    crash, healed = site.events()[-2:]
    assert (crash.outcome, crash.message) == ("crashed", "rank 0 on n1 exited with code 137")
    assert 25 < healed.downtime_s <= healed.at - crashed_at
    assert healed.downtime_exact
    assert "crashed" in site.preheat("history", "svc").stdout
