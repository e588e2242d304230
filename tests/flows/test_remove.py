"""A removed service is gone for good, and its name, room and disk can be had again."""

import pytest

from preheat import deploy, history, prune, start, status
from preheat.errors import InputError
from preheat.flows.remove import remove
from preheat.planning.names import slug
from preheat.rollout.gateway import start_gateway
from preheat.rollout.switch import Switch
from preheat.state.ledger import read_releases
from tests.flows.site import failure_of


def kept(site, node, service="svc"):
    """What the node has in the service's folder."""
    return sorted(path.name for path in (site.folder / node / "data/services" / slug(service)).iterdir())


def test_every_replica_goes_and_the_name_and_the_disk_are_free_again(new_site, monkeypatch, prefect_server):
    site = new_site()
    deploy(site.recipe("old", keys={"replicas": 2, "aliases": ["chat"]}), site.cluster)
    assert "is a replica of svc" in failure_of(remove, "svc#2", site.cluster).error.message
    asked = site.run("remove", "svc").expect(
        2, "svc#2, serving on n2", "chat, svc will get 404", "Pass --yes"
    )
    assert (asked.json["outcome"], site.cues.versions()) == ("refused", ["old", "old"])

    forget = Switch.forget
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Switch, "forget", lambda it: 1 / 0 if it.hold.service == "svc" else forget(it))
        remove("svc", site.cluster)
    assert site.status().state == "stopped"
    assert remove("svc", site.cluster).outcome == "removed"

    assert (site.cues.versions(), status(site.cluster).services) == ([], ())
    assert site.clients().ask().status == 404
    assert {*kept(site, "n1"), *kept(site, "n2", "svc#2")} <= {"copies", "retired", "state.json"}
    for flow in (start, remove):
        assert "it was removed by" in failure_of(flow, "svc", site.cluster).error.message

    preview = prune(site.cluster, preview=True)
    assert (preview.removed, "would be removed" in preview.message) == ((), True)
    shown = {"flow_runs": {"id": {"any_": [preview.run_url.rpartition("/")[2]]}}}
    pages = {each["key"]: each["data"] for each in prefect_server.request("POST", "/artifacts/filter", shown)}
    assert r"weights of lab\/tiny" in pages["prune"]
    freed = prune(site.cluster).removed
    assert freed == preview.removable
    assert {item.node for item in freed if "weights of lab/tiny" in item.what} == {"n1", "n2"}

    deploy(site.recipe("new"), site.cluster)
    assert site.clients().ask().version == "new"
    again = history("svc", site.cluster)
    assert ([event.outcome for event in again.events], again.previous) == (["removed", "deployed"], None)


def test_a_node_that_was_away_brings_nothing_back_and_loses_its_rank(new_site):
    site = new_site()
    deploy(site.recipe("away"), site.cluster, nodes=["n1"])
    with site.unreachable("n1"):
        assert any("may still run on n1" in said for said in remove("svc", site.cluster).warnings)
        assert status(site.cluster).services == ()

    # The gateway is on the node that was away, so it has yet to hear of the removal.
    assert (site.status().state, site.cues.versions()) == ("stopping", ["away"])
    with site.fleet() as fleet:
        start_gateway(fleet)
    assert site.clients().ask().status == 404

    deploy(site.recipe("other", name="other"), site.cluster, nodes=["n1"])
    assert site.cues.versions() == ["other"]
    assert kept(site, "n1") == ["copies", "retired"]
    with site.unreachable("n2"), pytest.raises(InputError, match="it was removed by"):
        history("svc", site.cluster)
    with site.fleet() as fleet:
        assert read_releases(fleet.nodes(), "svc") == []


def test_a_service_that_is_damaged_or_has_never_booted_can_be_removed(site):
    failure_of(deploy, site.recipe("broken", nodes=1, boot={"attempts": 1}, fault="exit"), site.cluster)
    deploy(site.recipe(nodes=1), site.cluster)
    for path in site.folder.glob("n*/data/services/svc/**/*.json"):
        path.write_text("{")
    assert site.status().state == "damaged"

    remove("svc", site.cluster)
    remove("broken", site.cluster)

    surveyed = site.survey()
    assert (site.serving(), surveyed.services, sorted(surveyed.removed)) == (None, [], ["broken", "svc"])
    assert prune(site.cluster).removed
