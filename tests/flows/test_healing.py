"""Healing uses every means, and one fault stays one fault."""

import shutil

from preheat import deploy, history, prune, rollback, start, status, stop
from tests import standin
from tests.flows.site import failure_of
from tests.lab.harness import wait_until
from tests.standin.hub import model_files


def lose(site, pattern):
    folders = list(site.folder.glob(pattern))
    assert folders
    for folder in folders:
        shutil.rmtree(folder)


def test_a_release_that_cannot_boot_again_gives_way_to_the_previous_in_the_same_round(site, prefect_server):
    def announcements():
        page = prefect_server.request(
            "POST", "/events/filter", {"filter": {"event": {"name": ["preheat.healed"]}}}
        )
        return [event for event in page["events"] if old.release in event["payload"]["message"]]

    old = deploy(site.recipe(version="old"), site.cluster)
    deploy(site.recipe(version="new", fault="exit", good_boots=1, log_line="OSError: no more"), site.cluster)
    site.crash("n2")

    state = site.supervise()

    assert (state.name, site.serving()["version"]) == ("Healed", "old")
    assert "OSError: no more; fell back to the previous release" in state.message
    assert wait_until(announcements, "the event")
    crashed, failed, back = site.events()[-3:]
    assert [event.outcome for event in (crashed, failed, back)] == ["crashed", "failed", "rolled_back"]
    assert back.downtime_s > failed.at - crashed.at
    assert site.supervise().name == "Healthy"


def test_a_round_fails_when_neither_release_boots(site):
    for version in ("old", "new"):
        deploy(site.recipe(version=version, fault="exit", good_boots=1), site.cluster)
    site.crash("n2")

    assert site.supervise().is_failed()
    assert [(event.outcome, event.action) for event in site.events()[-2:]] == [
        ("failed", "start"),
        ("failed", "rollback"),
    ]
    assert site.supervise().name == "BackingOff"


def test_lost_weights_and_mods_come_from_a_peer_and_else_from_the_hub_at_the_recorded_commit(site):
    (site.folder / "mods").mkdir()
    (site.folder / "mods/patch.sh").write_text("true")
    deploy(site.recipe(keys={"mods": {"commands": [{"command": "sh /mods/patch.sh"}]}}), site.cluster)
    model = site.serving()["model"]
    site.hub.publish("lab/tiny", model_files(100_000, seed="newer"))
    shutil.rmtree(site.folder / "mods")

    for node in ("n1", "n2"):
        site.hub.reset()
        lose(site, f"{node}/hub")
        lose(site, f"{node}/data/mods")
        assert start("svc", site.cluster, relaunch=True).outcome == "started"
        assert site.hub.bytes_sent == 0

    lose(site, "n*/hub")
    site.crash("n2")
    assert site.supervise().name == "Healed"
    assert site.serving()["model"] == model


def test_a_rollback_takes_lost_weights_from_a_node_that_the_service_has_left(site):
    deploy(site.recipe(nodes=1, version="first"), site.cluster, nodes=["n2"])
    deploy(site.recipe(nodes=1, version="old"), site.cluster, nodes=["n1"])
    deploy(site.recipe(nodes=1, version="new"), site.cluster)
    lose(site, "n1/hub")
    site.hub.faults.down = True

    assert any("fetching it again" in warning for warning in rollback("svc", site.cluster).warnings)
    assert site.serving()["version"] == "old"


def test_weights_that_nobody_has_are_a_refusal_that_says_so(site):
    deploy(site.recipe(), site.cluster)
    stop("svc", site.cluster)
    lose(site, "n*/hub")
    site.hub.repos.clear()

    outcome = failure_of(start, "svc", site.cluster)

    assert outcome.exit_code == 2
    assert "could not be fetched again" in outcome.error.message


def test_one_services_empty_record_stops_nothing_for_the_others(site):
    deploy(site.recipe(nodes=1), site.cluster)
    deploy(site.recipe("other", nodes=1, keys={"port": standin.free_port()}), site.cluster)
    for path in site.folder.glob("n*/data/services/other/**/*.json"):
        path.write_text("")

    assert {each.service: each.state for each in status(site.cluster).services} == {
        "other": "damaged",
        "svc": "serving",
    }
    assert "is damaged, and no other node has a good copy: it is empty" in site.preheat("status").stdout
    assert stop("svc", site.cluster).outcome == "stopped"
    assert start("svc", site.cluster).outcome == "started"
    site.crash("n1")
    assert site.supervise().name == "Healed"
    assert history("svc", site.cluster).current

    assert site.supervise("other", recipe=str(site.folder / "other.toml")).name == "Unchecked"
    said = failure_of(start, "other", site.cluster).error.message
    records = [*site.folder.glob("n*/data/services/other/state.json")]
    records += site.folder.glob("n*/data/services/other/copies/*.json")
    assert [str(path) in said for path in records] == [True, True]
    assert "is damaged" in failure_of(prune, site.cluster).error.message

    for path in records:
        path.unlink()
    shown = site.preheat("status", "other").stdout
    assert "unrecorded" in shown and "preheat stop" in shown and "preheat start" not in shown
