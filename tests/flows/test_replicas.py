"""Several replicas under clients that stream throughout. `Clients` fails a test for any lost request."""

import os
import signal

import pytest

from tests import standin
from tests.lab.harness import wait_until

THREE = {"replicas": 3}


def answering(clients, count):
    """The pids of the ranks that answer, once there are this many."""
    seen = set()
    wait_until(lambda: seen.update(reply.pid for reply in clients.served()) or len(seen) >= count)
    return seen


def pids(site, version=None):
    return {rank.pid for rank in site.cues.ranks(version)}


@pytest.mark.parametrize(("nodes", "failing"), [(4, 3), (3, 2)], ids=["a spare node", "no room"])
def test_three_replicas_change_one_at_a_time_and_a_failure_returns_them_all(new_site, nodes, failing):
    site = new_site(nodes=nodes)
    site.deploy("old", keys=THREE).expect(0)
    with site.clients() as clients:
        with site.cues.holding("new", "warmup"):
            change = site.deploy("new", keys=THREE)
            for changed in range(3):
                gated = site.wait_at(change, "new", "warmup")
                assert site.cues.versions() == ["new"] * (changed + 1) + ["old"] * (nodes - changed - 1)
                assert answering(clients, nodes - 1) == pids(site) - {gated}
                site.cues.let_through("new", "warmup")
        done = change.expect(0).json
        preloaded = [stage for stage in done["stages"] if "preload" in stage]
        assert preloaded == (["preload", "svc#2 preload", "svc#3 preload"] if nodes == 3 else [])
        site.assert_settled(clients, "new", replicas=3)

        with site.cues.holding("bad", "boot"):
            change = site.deploy("bad", keys=THREE)
            for _ in range(failing - 1):
                site.wait_at(change, "bad", "boot")
                site.cues.let_through("bad", "boot")
            site.wait_at(change, "bad", "boot")
            site.cues.spoil("bad")
        failed = change.expect(1, "the stand-in gave up").json
        assert (failed["outcome"], failed["release"]) == ("rolled_back", done["release"])
        site.assert_settled(clients, "new", replicas=3)
        assert answering(clients, 3) == pids(site)

        site.run("rollback", "svc").expect(0)
        site.assert_settled(clients, "old", replicas=3)


def test_scaling_restarts_nothing_and_stop_and_start_cover_every_replica(new_site):
    site = new_site(nodes=1, share_nodes=True, gpus_per_node=3)
    site.deploy("one").expect(0)
    first = pids(site)
    with site.clients() as clients:
        site.deploy("one", keys=THREE).expect(0, "from 1 to 3: replicas 2 to 3 are added")
        site.assert_settled(clients, "one", replicas=3)
        three = answering(clients, 3)
        assert first < three

        site.deploy("one", keys={"replicas": 4}).expect(2)
        with site.cues.holding("one", "stream"):
            streams = []
            wait_until(lambda: streams.append(clients.long_stream()) or {s.pid for s in streams} == three)
            fewer = site.deploy("one", keys={"replicas": 2})
            fewer.wait_for(
                lambda: len({reply.pid for reply in clients.served(24)}) == 2 and "drain" in fewer.output
            )
            assert pids(site) == three
        assert fewer.expect(0, "replica 3 is stopped").json["replicas_before"] == 3
        site.assert_settled(clients, "one", replicas=2)
        assert first < pids(site) < three

    site.run("stop", "svc").expect(0)
    assert not site.cues.ranks() and site.supervise().name == "Stopped"
    assert standin.ask(f"{site.url}/v1/models", key=site.key)["data"] == []

    site.run("start", "svc").expect(0)
    with site.clients() as clients:
        site.assert_settled(clients, "one", replicas=2)
        assert answering(clients, 2) == pids(site)


def test_a_killed_replica_loses_only_the_streams_that_it_had_begun_and_is_healed(new_site):
    site = new_site(nodes=2)
    site.deploy("one", keys={"replicas": 2}).expect(0)
    survivor, victim = (rank.pid for rank in site.cues.ranks())
    with site.clients() as clients:
        with site.cues.holding("one", "stream"):
            streams = []
            wait_until(lambda: streams.append(clients.long_stream()) or len({s.pid for s in streams}) == 2)
            os.kill(victim, signal.SIGKILL)
            sent = list(clients.replies)
            wait_until(lambda: all(each.ended or each.pid == survivor for each in sent), "its streams to end")
            lost = clients.take_failures()
            assert {reply.status for reply in lost} == {200}
            assert {reply.pid for reply in lost} - {None} == {victim}
            assert {reply.pid for reply in clients.served()} == {survivor}

            assert site.supervise().name == "Healed"

        site.assert_settled(clients, "one", replicas=2)
        assert survivor in pids(site) == answering(clients, 2)
        assert all(stream.whole == (stream.pid == survivor) for stream in streams)
        assert site.supervise().name == "Healthy"


def test_a_lost_node_refuses_a_change_without_a_spare_and_a_killed_stop_is_finished(new_site):
    site, two = new_site(nodes=2), {"replicas": 2}
    site.deploy("old", keys=two).expect(0)
    first, second = ranks = site.cues.ranks()
    with site.clients() as clients:
        with site.unreachable("n2"):
            site.deploy("new", keys=two).expect(2, "n2")
        assert site.cues.ranks() == ranks
        site.assert_settled(clients, "old", replicas=2)

    with site.cues.holding("old", "stream"), site.clients(streams=0) as clients:
        wait_until(lambda: clients.long_stream().pid == second.pid)
        site.cues.let_through("old", "stream", first.pid)
        site.kill(site.run("stop", "svc").wait_for("svc#2 stop: draining"))
        assert second in site.cues.ranks()
        site.cues.release()

    assert site.supervise().name == "Stopped"
    assert not site.cues.ranks() and not site.survey().units


@pytest.mark.parametrize(
    "cluster",
    [{"nodes": 3}, {"nodes": 1, "share_nodes": True, "gpus_per_node": 3}],
    ids=["whole nodes", "a shared node"],
)
def test_a_failed_replica_gives_back_what_the_replicas_before_it_displaced(new_site, cluster):
    site = new_site(**cluster)
    site.deploy("old").expect(0)
    for name in ("a", "b"):
        site.deploy(name, name=name).expect(0)

    with site.clients() as clients:
        with site.cues.holding("old", "boot"):
            more = site.deploy("old", "--replace", keys=THREE)
            site.wait_at(more, "old", "boot")
            site.cues.let_through("old", "boot")
            site.wait_at(more, "old", "boot")
            assert site.cues.versions() == ["old"] * 3
            site.cues.spoil("old")
        assert more.expect(1, "replica svc#3", "serves again").json["outcome"] == "rolled_back"
        assert clients.versions() == {"old"}

    assert site.cues.versions() == ["a", "b", "old"]
    for name in ("a", "b"):
        assert site.status(name).state == "serving"
        with site.clients(name) as clients:
            assert clients.versions() == {name}


def test_what_a_killed_rollout_displaced_is_given_back_when_supervision_undoes_it(new_site):
    site, cautious = new_site(nodes=3), {"rollout": {"overlap": "never"}}
    site.deploy("old", keys={"replicas": 2} | cautious).expect(0)
    site.deploy("a", name="a").expect(0)
    on = {name: state.nodes[0] for name, state in site.survey().states.items()}

    with site.cues.holding("bad", "boot"):
        nodes = f"{on['a']},{on['svc#2']}"
        change = site.deploy("bad", "--replace", "--nodes", nodes, keys={"replicas": 2} | cautious)
        site.wait_at(change, "bad", "boot")
        site.cues.let_through("bad", "boot")
        site.wait_at(change, "bad", "boot")
        assert site.cues.versions() == ["bad", "bad"]
        with site.cues.holding("old", "boot"):
            site.cues.spoil("bad")
            site.cues.let_through("bad", "boot")
            site.wait_at(change, "old", "boot")
            site.kill(change)

    assert site.supervise().name == "Healed"
    assert site.cues.versions() == ["a", "old", "old"]
    assert site.status("a").state == "serving"
