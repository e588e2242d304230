"""A drained node is emptied where there is room, and stays empty until it is resumed."""

from preheat import deploy, history, prune, rollback, start, stop
from preheat.flows.drain import drain
from preheat.flows.resume import resume
from preheat.placement.likely import room_beside
from preheat.placement.request import Request
from preheat.spec.loading import load_recipe
from preheat.state.ledger import read_releases
from preheat.state.shifts import Staged, note_shift
from tests import standin
from tests.flows.site import failure_of


def nodes_of(site):
    return {name: " ".join(state.nodes) for name, state in site.survey().states.items() if state.serving}


def stage_for_the_night(site, node):
    """As `apply` does for a service that is outside its hours."""
    recipe = load_recipe(str(site.recipe("later", name="night")))
    with site.fleet() as fleet:
        staged = Staged(recipe=recipe, nodes=(node,), keep_image=False, over="")
        note_shift(fleet, site.survey(), "night", False, staged)


def spare_for(site, service):
    surveyed = site.survey()
    with site.fleet() as fleet:
        found = room_beside(fleet, Request(surveyed.state(service).current.recipe, service), surveyed)
    return found and found.nodes


def test_replicas_and_their_neighbours_move_under_load_with_the_same_release(new_site):
    site = new_site(nodes=3, share_nodes=True, gpus_per_node=2)
    two = site.recipe("one", keys={"replicas": 2})
    release = deploy(two, site.cluster, nodes=["n2", "n3"]).release
    deploy(site.recipe("other", name="other", keys={"port": standin.free_port()}), site.cluster, nodes=["n3"])

    with site.clients() as clients, site.clients("other", streams=1) as others:
        done = drain("n3", site.cluster)
        assert (clients.versions(), others.versions(2)) == ({"one"}, {"other"})

    assert (done.outcome, done.warnings) == ("drained", ())
    assert "other moved to" in done.message and "svc#2 moved to" in done.message
    assert "n3" not in {unit.node for unit in site.survey().units}
    assert site.survey().state("svc#2").current.id == release
    moved = history("other", site.cluster).events[-1]
    assert (moved.message, moved.downtime_s) == ("it was moved off n3", 0)
    assert "n3 was drained by" in failure_of(deploy, two, site.cluster, nodes=["n2", "n3"]).error.message


def test_with_no_room_nothing_stops_until_room_is_made(site):
    first = deploy(site.recipe(nodes=1, version="old"), site.cluster, nodes=["n1"])
    recipe = site.recipe(nodes=1, version="new")
    deploy(recipe, site.cluster)
    other = site.recipe("other", nodes=1, keys={"port": standin.free_port()})
    deploy(other, site.cluster)
    pid = site.serving()["pid"]

    failed = failure_of(drain, "n1", site.cluster)
    assert (failed.outcome, failed.exit_code) == ("failed", 1)
    assert "svc could not be moved" in failed.error.message and "other holds n2" in failed.error.message
    assert "preheat stop svc" in failed.error.hint
    assert deploy(recipe, site.cluster).outcome == "unchanged"
    assert "n1 is drained" in failure_of(rollback, "svc", site.cluster).error.message
    assert site.serving()["pid"] == pid

    stop("other", site.cluster)
    assert drain("n1", site.cluster).message == "n1 is drained; svc moved to n2"
    assert deploy(recipe, site.cluster).outcome == "unchanged"
    with site.fleet() as fleet:
        assert len(read_releases([fleet.node("n2")], "svc")) == 2
    assert rollback("svc", site.cluster).release == first.release
    assert nodes_of(site) == {"svc": "n2"}

    assert resume("n1", site.cluster).outcome == "resumed"
    deploy(other, site.cluster)
    assert nodes_of(site) == {"svc": "n2", "other": "n1"}


def test_a_node_that_is_off_can_be_drained_and_holds_up_nothing(new_site):
    site = new_site()
    deploy(site.recipe("one"), site.cluster, nodes=["n2"])
    assert spare_for(site, "svc") == ("n1",)
    stage_for_the_night(site, "n1")
    assert spare_for(site, "svc") is None
    with site.unreachable("n2"):
        done = drain("n2", site.cluster)
        assert done.message == "n2 is drained; svc moved to n1"
        assert any("svc is now on n1, where night starts" in said for said in done.warnings)
        assert site.clients().ask().version == "one"
        assert not site.status().stale
        assert any("n2 is drained" in said for said in prune(site.cluster).warnings)
        assert start("svc", site.cluster).outcome == "unchanged"

    site.edit_cluster(n2={"name": "mended"})
    assert list(site.survey().drained) == ["mended"]
    resume("mended", site.cluster)
    surveyed = site.survey()
    assert (surveyed.drained, [unit.node for unit in surveyed.units]) == ({}, ["n1"])


def test_a_move_that_fails_a_gate_leaves_the_service_where_it_was(new_site):
    site = new_site()
    deploy(site.recipe("one"), site.cluster, nodes=["n1"])
    [rank] = site.cues.ranks()
    site.cues.spoil("one")

    failed = failure_of(drain, "n1", site.cluster)

    assert (failed.exit_code, site.clients().ask().pid) == (1, rank.pid)
    assert "the stand-in gave up" in failed.error.message
    assert any("the gateway stays on n1" in said for said in failed.warnings)
    assert not site.survey().state("svc").rejected
