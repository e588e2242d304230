"""One replica changed under clients that stream throughout. `Clients` fails a test for any lost request."""

import pytest

from tests import standin
from tests.clients import Clients

SPARE_NODE = {"nodes": 2}
SPARE_GPUS = {"nodes": 1, "share_nodes": True, "gpus_per_node": 2}
NO_ROOM = {"nodes": 1}


@pytest.mark.parametrize("layout", [SPARE_NODE, SPARE_GPUS], ids=["a spare node", "spare GPUs"])
def test_with_room_no_request_waits_for_a_boot_and_a_broken_release_costs_nothing(new_site, layout):
    site = new_site(**layout)
    assert site.deploy("old").expect(0).json["endpoint"] == site.url
    with site.clients() as clients:
        for version, stage in (("old", "stream"), ("new", "boot"), ("new", "warmup")):
            site.cues.hold(version, stage)
        long, change = clients.long_stream(), site.deploy("new")
        for gate in ("boot", "warmup"):
            site.wait_at(change, "new", gate)
            assert clients.versions() == {"old"} and not site.cues.was_asked("new")
            site.cues.release("new", gate)

        change.wait_for(lambda: clients.versions() == {"new"})
        assert site.cues.versions() == ["new", "old"] and not long.ended
        site.cues.release()
        done = change.expect(0).json
        assert (done["outcome"], done["endpoint"]) == ("deployed", site.url) and not done["downtime_s"]
        site.assert_settled(clients, "new")
        assert long.whole and long.version == "old"

        serving = site.cues.ranks()
        with site.cues.holding("broken", "warmup"):
            change = site.deploy("broken", fault="garbage")
            site.wait_at(change, "broken", "warmup")
            assert clients.versions() == {"new"}
        failed = change.expect(1, "one token repeated").json
        assert failed["release"] == done["release"] and not failed["downtime_s"]
        assert site.cues.ranks() == serving and not site.cues.was_asked("broken")
        site.assert_settled(clients, "new")

        with site.cues.holding("old", "boot"):
            back = site.run("rollback", "svc")
            site.wait_at(back, "old", "boot")
            assert clients.versions() == {"new"}
        back.expect(0)
        site.assert_settled(clients, "old")


@pytest.mark.parametrize(
    ("layout", "keys"),
    [(NO_ROOM, {}), (SPARE_NODE, {"rollout": {"overlap": "never"}})],
    ids=["no room", "overlap never"],
)
def test_without_room_requests_are_held_until_a_release_has_passed_its_last_gate(new_site, layout, keys):
    site = new_site(**layout)
    site.deploy("old", keys=keys).expect(0)
    with site.clients() as clients:
        for version, stage in (("old", "stream"), ("new", "boot"), ("new", "warmup")):
            site.cues.hold(version, stage)
        long, change = clients.long_stream(), site.deploy("new", keys=keys)
        change.wait_for("draining").wait_for(clients.are_held)
        assert site.cues.versions() == ["old"] and not long.ended
        site.cues.release("old")
        for gate in ("boot", "warmup"):
            site.wait_at(change, "new", gate)
            assert site.cues.versions() == ["new"] and long.whole
            assert clients.are_held() and not site.cues.was_asked("new")
            site.cues.release("new", gate)
        done = change.expect(0, "new requests wait, for up to the gateway's hold").json
        site.assert_settled(clients, "new")

        failed = site.deploy("broken", keys=keys, fault="garbage").expect(1, "one token repeated").json
        assert (failed["outcome"], failed["release"]) == ("rolled_back", done["release"])
        assert not site.cues.was_asked("broken")
        site.assert_settled(clients, "new")


@pytest.mark.parametrize("layout", [SPARE_NODE, NO_ROOM], ids=["a spare node", "no room"])
def test_a_release_30_percent_slower_is_rolled_back_although_clients_are_busy(new_site, layout):
    # Waits this long make the stand-in's timing stand well clear of a busy machine's noise.
    workload = {"concurrency": [4], "requests": 4, "input_len": [16], "output_len": [16]}
    recipe = {"ttft_ms": 200, "tpot_ms": 100, "keys": {"benchmark": workload}}
    site = new_site(**layout)
    assert site.deploy("old", **recipe).expect(0).json["benchmark"]["verdict"]["outcome"] == "baseline"

    with site.clients() as clients:
        failed = site.deploy("slow", slower_percent=30, **recipe).expect(1, "measuring again", "went from")

        assert (failed.json["outcome"], failed.json["error"]["stage"]) == ("rolled_back", "benchmark")
        assert not site.cues.was_asked("slow")
        site.assert_settled(clients, "old")


def test_clients_need_only_the_gateways_key_while_the_engines_key_changes(new_site):
    site = new_site(**SPARE_NODE)
    site.run("deploy", site.recipe("old"), PREHEAT_API_KEY="first-engine-key").expect(0)
    with site.clients() as clients:
        site.run("deploy", site.recipe("new"), PREHEAT_API_KEY="second-engine-key").expect(0)
        site.assert_settled(clients, "new")

        [rank] = site.cues.ranks()
        engine = f"http://{rank.host}:{rank.port}"
        statuses = {
            (url, key): Clients(url, key).ask().status
            for url in (site.url, engine)
            for key in (None, site.key, "first-engine-key", "second-engine-key")
        }
        assert {who for who, status in statuses.items() if status != 401} == {
            (site.url, site.key),
            (engine, "second-engine-key"),
        }


def test_a_second_service_is_refused_a_model_name_that_is_in_use(new_site):
    site = new_site(**SPARE_NODE)
    site.deploy("first", keys={"aliases": ["chat"]}).expect(0)
    with site.clients("chat") as clients:
        site.deploy("second", "--name", "other").expect(2, "svc")
        site.deploy("second", name="other", keys={"aliases": ["chat"]}).expect(2, "chat", "svc")

        site.assert_settled(clients, "first")


def test_of_two_deploys_at_once_under_one_model_name_only_one_serves(new_site):
    site = new_site(**SPARE_NODE)
    site.run("gateway", "start").expect(0)
    # Both pass their preflight before either has a journal that the other could see.
    site.hub.faults.stall, runs = 100, {}
    for node, name in (("n1", "one"), ("n2", "two")):
        site.cues.hold(name, "boot")
        runs[name] = site.deploy(name, "--name", name, "--nodes", node, keys={"port": standin.free_port()})
    for run in runs.values():
        run.wait_for("mounts [")
    site.hub.reset()
    for name, run in runs.items():
        site.wait_at(run, name, "boot")

    site.cues.release()

    winner, loser = sorted(runs, key=lambda name: runs[name].finish().code)
    runs[winner].expect(0)
    runs[loser].expect(1, f"the model name svc is taken at the gateway, by {winner}")
    with site.clients() as clients:
        assert clients.versions() == {winner} and site.cues.versions() == [winner]


def test_without_a_gateway_a_move_boots_the_new_release_first_and_warns_of_its_url(new_site):
    site = new_site(gateway=None)
    here, there = ({"host": "127.0.0.1", "port": standin.free_port()} for _ in range(2))
    old = site.deploy("old", keys=here).expect(0).json["endpoint"]

    with site.cues.holding("new", "warmup"), Clients(old) as clients:
        move = site.deploy("new", "--nodes", "n2", keys=there)
        site.wait_at(move, "new", "warmup")
        assert clients.versions() == {"old"}
    moved = move.expect(0).json

    assert any("URL" in warning and old in warning for warning in moved["warnings"]), move
    assert moved["endpoint"] == f"http://127.0.0.1:{there['port']}"
    with Clients(moved["endpoint"]) as clients:
        site.assert_settled(clients, "new")
    assert [unit.node for unit in site.survey().units] == ["n2"]
