"""A deploy never stops what it cannot restore."""

import shutil

import pytest

from preheat import deploy, prefetch, rollback, start, stop
from tests.flows.site import failure_of


@pytest.mark.parametrize("names", [("head", "n2"), ("n2", "n1")], ids=["renamed", "swapped"])
def test_a_rename_restarts_nothing_and_leaves_the_way_back_open(site, names):
    deploy(site.recipe(version="old"), site.cluster)
    pid = site.serving()["pid"]
    site.edit_cluster(n1={"name": names[0]}, n2={"name": names[1]})

    assert (site.status().state, tuple(rank.node for rank in site.status().ranks)) == ("serving", names)
    assert deploy(site.recipe(version="old"), site.cluster).outcome == "unchanged"
    assert site.serving()["pid"] == pid

    broken = failure_of(deploy, site.recipe(fault="exit"), site.cluster)
    assert (broken.outcome, broken.exit_code, site.serving()["version"]) == ("rolled_back", 1, "old")
    assert len(site.survey().units) == 2


def test_a_stopped_service_and_its_previous_release_follow_a_rename(site):
    deploy(site.recipe(version="one"), site.cluster)
    deploy(site.recipe(version="two"), site.cluster)
    stop("svc", site.cluster)
    site.edit_cluster(n1={"name": "a"}, n2={"name": "b"})

    assert rollback("svc", site.cluster).exit_code == 0
    assert site.serving()["version"] == "one"
    assert deploy(site.recipe(version="one"), site.cluster).outcome == "unchanged"


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"n2": None}, "its node n2 cannot be used: it is not in the cluster file"),
        ({"n1": None}, "its node n1 cannot be used: it is not in the cluster file"),
        ({"n2": None, "n3": {"name": "n2"}}, "its rank 1 runs on another machine than the one now called n2"),
    ],
)
def test_a_release_with_a_node_that_has_left_the_cluster_file_is_not_stopped(site, changes, said):
    site.edit_cluster(3)
    deploy(site.recipe(), site.cluster)
    pid = site.serving()["pid"]
    site.edit_cluster(**changes)

    outcome = failure_of(deploy, site.recipe(fault="exit"), site.cluster)

    assert (outcome.exit_code, site.serving()["pid"]) == (2, pid)
    assert said in outcome.error.message


def test_status_and_plan_say_that_a_serving_node_has_left_the_cluster_file(site):
    site.edit_cluster(3)
    deploy(site.recipe(), site.cluster)
    site.edit_cluster(n2=None)

    assert site.status().detail == "rank 1 on n2 cannot be reached, as that node is not in the cluster file"
    assert "has a rank on n2, which is not in the cluster file" in site.preheat("plan", site.recipe()).stderr


def test_a_release_that_answers_from_behind_a_broken_link_is_not_stopped(site):
    site.edit_cluster(3)
    deploy(site.recipe(), site.cluster)
    pid = site.serving()["pid"]

    with site.unreachable("n2"):
        outcome = failure_of(deploy, site.recipe(fault="exit"), site.cluster, nodes=["n1", "n3"])

    assert (outcome.exit_code, site.serving()["pid"]) == (2, pid)


@pytest.mark.parametrize("read_only", [True, False])
def test_a_release_whose_mounted_folder_has_moved_is_stopped_only_by_force(site, read_only):
    def recipe(folder, **faults):
        mount = {"host": str(site.folder / folder), "container": "/adapters", "read_only": read_only}
        return site.recipe(keys={"extra_mounts": [mount]}, **faults)

    (site.folder / "before").mkdir()
    deploy(recipe("before"), site.cluster)
    pid = site.serving()["pid"]
    shutil.move(site.folder / "before", site.folder / "after")
    prefetch(recipe("before"), site.cluster)

    assert failure_of(start, "svc", site.cluster, relaunch=True).exit_code == 2
    outcome = failure_of(deploy, recipe("after", fault="exit"), site.cluster)

    assert (outcome.exit_code, site.serving()["pid"]) == (2, pid)
    assert f"{site.folder / 'before'}, which is mounted at" in outcome.error.message
    assert deploy(recipe("after"), site.cluster, force=True).outcome == "deployed"


def test_prefetch_makes_a_new_mounts_folder_but_not_one_inside_a_folder_that_has_moved(site):
    def recipe(*folders):
        mounts = [{"host": str(site.folder / name), "container": f"/{name}"} for name in folders]
        return site.recipe(keys={"extra_mounts": mounts})

    deploy(recipe("before"), site.cluster)
    (site.folder / "before").rename(site.folder / "after")
    prefetch(recipe("new", "before/inside"), site.cluster)

    assert [(site.folder / name).exists() for name in ("new", "before")] == [True, False]


def test_a_rollback_too_needs_its_way_back(site):
    (folder := site.folder / "adapters").mkdir()
    deploy(site.recipe(version="one"), site.cluster)
    mount = {"host": str(folder), "container": "/adapters", "read_only": True}
    deploy(site.recipe(version="two", keys={"extra_mounts": [mount]}), site.cluster)
    folder.rmdir()

    assert failure_of(rollback, "svc", site.cluster).exit_code == 2
    assert site.serving()["version"] == "two"
    rollback("svc", site.cluster, force=True)
    assert site.serving()["version"] == "one"
    assert start("svc", site.cluster).outcome == "unchanged"
