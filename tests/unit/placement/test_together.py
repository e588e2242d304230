import itertools

import pytest

from preheat.errors import Refused
from preheat.placement.request import Request
from preheat.placement.tenants import Occupancy, Tenant, nodes_of
from preheat.placement.together import arrange
from preheat.planning.allocator.room import Room
from preheat.spec.cluster import Cluster
from preheat.spec.hours import Hours
from preheat.spec.loading import LoadedRecipe
from preheat.spec.recipe import Recipe
from preheat.state.survey import Survey

DAY, NIGHT, EVENING = "08:00-20:00", "20:00-08:00", "18:00-23:00"
EMPTY = Survey({}, (), {}, {})


def room(count, **keys):
    nodes = [{"name": f"n{number}", "host": f"n{number}.invalid"} for number in range(1, count + 1)]
    return Room(Cluster(name="rack", hardware="h100", gpus_per_node=8, nodes=nodes, **keys))


def tenant(name, gpus=8, nodes=None, active=None, **keys):
    recipe = Recipe(engine="vllm", model="a/b", docker_image="e:1", tensor_parallel_size=gpus, **keys)
    loaded = LoadedRecipe(recipe=recipe, service=name, source=f"{name}.toml")
    return Tenant(Request(loaded, name, nodes and tuple(nodes.split())), active and Hours.parse(active))


def serving(room, *tenants):
    now = Occupancy.of(room, EMPTY, (), ())
    for each in tenants:
        now = now.after(each, now.places_for(each))
    return Survey({name: state for _, its in now.held.values() for name, state in its.items()}, (), {}, {})


def where(arrangement):
    return {name: " ".join(nodes_of(places)) for name, places in arrangement.placed.items()}


@pytest.mark.parametrize(
    ("cluster", "tenants"),
    [
        (room(2), [tenant("any"), tenant("named", nodes="n1")]),
        (room(3), [tenant("any"), tenant("two", replicas=2, nodes="n1 n2")]),
        (room(1), [tenant("day", active=DAY), tenant("night", active=NIGHT)]),
        (room(3), [tenant("day", active=DAY), tenant("night", 16, active=NIGHT), tenant("always")]),
        (room(2), [tenant("day", nodes="n1", active=DAY), tenant("night", active=NIGHT), tenant("always")]),
        (
            room(2, share_nodes=True),
            [tenant("a", 2), tenant("b", 4), tenant("c", 2, nodes="n1"), tenant("d")],
        ),
    ],
)
def test_services_that_fit_together_do_in_whatever_order_they_are_listed(cluster, tenants):
    for order in itertools.permutations(tenants):
        placed = arrange(cluster, EMPTY, order, ()).placed
        assert placed.keys() == {each.name for each in tenants}
        for each in tenants:
            assert set(nodes_of(placed[each.name])) <= set(each.request.nodes or cluster.cluster.node_names)


def test_gpus_are_packed_where_the_largest_first_would_fail():
    sizes = {"a": 4, "b": 3, "c": 3, "d": 2, "e": 2, "f": 2}
    tenants = [tenant(name, gpus) for name, gpus in sizes.items()]
    placed = arrange(room(2, share_nodes=True), EMPTY, tenants, ()).placed
    taken = [(share.node, gpu) for name in sizes for share in placed[name][name].shares for gpu in share.gpus]
    assert len(set(taken)) == len(taken) == 16


@pytest.mark.parametrize(
    ("cluster", "tenants"),
    [
        (room(2), [tenant("a"), tenant("b", replicas=2)]),
        (room(1), [tenant("day", active=DAY), tenant("evening", active=EVENING)]),
        (room(1), [tenant("night", active=NIGHT), tenant("always")]),
        (room(8), [tenant(f"s{number}") for number in range(9)]),
    ],
)
def test_services_that_do_not_fit_together_are_refused(cluster, tenants):
    with pytest.raises(Refused, match="do not fit on rack together"):
        arrange(cluster, EMPTY, tenants, ())


def test_what_is_stopped_frees_its_room_and_what_is_not_listed_keeps_it():
    found = serving(room(2), tenant("by-hand"), tenant("old"))
    assert where(arrange(room(2), found, [tenant("new")], ["old"])) == {"new": "n2"}
    with pytest.raises(Refused, match="by-hand holds n1; old holds n2"):
        arrange(room(2), found, [tenant("new")], [])


def test_a_service_that_shrinks_goes_before_the_one_that_needs_its_room():
    shared = room(1, share_nodes=True)
    found = serving(shared, tenant("big", 4), tenant("same", 4))
    arranged = arrange(shared, found, [tenant("new", 2, "n1"), tenant("big", 2), tenant("same", 4)], ())
    assert ([*arranged.placed], [*arranged.staying], arranged.vacating) == (["big", "new"], ["same"], ())


def test_of_two_services_that_swap_nodes_one_stops_first():
    found = serving(room(2), tenant("a"), tenant("b"))
    arranged = arrange(room(2), found, [tenant("a", nodes="n2"), tenant("b", nodes="n1")], ())
    assert ([*where(arranged).items()], arranged.vacating) == ([("a", "n2"), ("b", "n1")], ("b",))
