"""No placement takes a drained node."""

import pytest

from preheat.errors import Refused
from preheat.nodes.fleet import Fleet
from preheat.placement.place import place
from preheat.placement.request import Request
from preheat.placement.trials import TrialPlacing, place_trial
from preheat.planning.allocator.room import Room
from preheat.state.drains import DrainMark
from preheat.upkeep.node_drain import records_on
from tests.unit.placement.yard import Yard, recipe, where


def drained(yard, *names):
    marks = {name: DrainMark(node=name, cluster="site", drained=True, seq=1, at=0, by="me") for name in names}
    yard.sees(marks=marks)
    return yard


def test_a_service_leaves_its_drained_node_and_a_trial_keeps_away():
    yard = drained(Yard(3).fill(svc="n1:0", other="n3:0"), "n1")
    assert where(yard.place("svc", recipe())) == "n3:1"
    trial = TrialPlacing(yard.cluster, yard.surveyed, Request(recipe(8), "svc#tune"), beside=True, like="n1")
    assert trial.decide(Room(yard.cluster)).nodes == ("n2",)


@pytest.mark.parametrize("asked", [{"nodes": ("n1",)}, {"among": ("n1", "n2")}])
def test_to_name_a_drained_node_is_refused(asked):
    yard = drained(Yard(share_nodes=False), "n1")
    with Fleet(yard.cluster) as fleet, pytest.raises(Refused, match="n1 was drained by me") as raised:
        place(fleet, yard.surveyed, Request(recipe(), **asked))
    assert "`preheat node resume n1`" in raised.value.hint


def test_a_search_among_drained_nodes_is_refused():
    yard = drained(Yard(share_nodes=False), "n1")
    trial = TrialPlacing(yard.cluster, yard.surveyed, Request(recipe(), among=("n1",)), beside=True)
    with Fleet(yard.cluster) as fleet, pytest.raises(Refused, match="n1 was drained by me"):
        place_trial(fleet, trial, 20000)


def test_a_refusal_names_the_drained_nodes_and_offers_no_replace_where_nobody_is_in_the_way():
    yard = drained(Yard(share_nodes=False), "n1", "n2")
    with Fleet(yard.cluster) as fleet, pytest.raises(Refused, match=r"; n1, n2 are drained$") as raised:
        place(fleet, yard.surveyed, Request(recipe()))
    assert "--replace" not in raised.value.hint


def test_the_largest_service_moves_first_and_a_stopped_one_stays():
    yard = Yard().fill(part="n1:0/10", one="n1:1", pair="n1:2 n2:2", stopped="n1:3", elsewhere="n2:0")
    yard.change("stopped", desired="stopped")
    assert records_on(yard.surveyed, "n1") == ["pair", "one", "part"]
