"""Which nodes and GPUs a service gets. The nodes have 8 GPUs of 80 GB unless a test says otherwise."""

import pytest

from preheat.errors import InputError, Refused
from preheat.placement.deciding import Placing
from preheat.placement.place import in_the_way, require_room_if_empty
from preheat.placement.request import Request
from preheat.planning.allocation import allocation_of
from preheat.planning.allocator.room import Capacity
from preheat.planning.facts import NodeFacts
from preheat.planning.planner import make_plan
from preheat.state.lease import Holder, NodeBusy
from preheat.state.records import Journal
from preheat.state.replicas import replica_names
from tests.unit.placement.yard import GATEWAY, Yard, cluster, recipe, where

HOLDER = Holder(who="ana", doing="deploy", service="other", host="desk", pid=1, since=0)
SPLIT = {
    "engine": "sglang",
    "prefill": [{"tensor_parallel_size": 2}],
    "decode": [{"tensor_parallel_size": 8}],
}


@pytest.mark.parametrize(
    ("held", "asked", "gets"),
    [
        ({}, recipe(), "n1:0"),
        ({}, recipe(8), "n1"),
        ({"a": "n2:0"}, recipe(), "n2:1"),
        ({"a": "n1:0"}, recipe(8), "n2"),
        ({"a": "n1:0"}, recipe(2), "n1:2,3"),
        ({"a": "n1:1"}, recipe(4), "n1:4,5,6,7"),
        ({"a": "n1:5"}, recipe(), "n1:4"),
        ({"a": "n1:6,7"}, recipe(2), "n1:4,5"),
        ({"a": "n1:0", "b": "n2:0,1,2,3,4,5"}, recipe(2), "n2:6,7"),
        ({"a": "n1:0,2,4,6", "b": "n2:0"}, recipe(2), "n2:2,3"),
        ({"a": "n1:0,2,4,6"}, recipe(2), "n1:1,3"),
        ({"a": "n2:5/20"}, recipe(gb=20), "n2:5"),
        ({"a": "n2:5/20"}, recipe(gb=56), "n2:5"),
        ({"a": "n2:5/20"}, recipe(gb=57), "n2:4"),
        ({"a": "n2:5/20"}, recipe(), "n2:4"),
        ({"a": "n1:0/10", "b": "n1:1/50"}, recipe(gb=20), "n1:1"),
        ({"a": "n1:2,3/30"}, recipe(2, gb=30), "n1:2,3"),
        ({"a": "n2:0"}, recipe(16), "n1 n3"),
        ({"a": "n3:0", "b": "n1:7"}, recipe(4, required_nodes=2), "n1:4,5 n3:2,3"),
        ({"a": "n2:0"}, recipe(**SPLIT), "n2:2,3 n1"),
        ({"a": "n1:0"}, recipe(2, engine="mlx"), "n1:1 n2:0"),
        ({"a": "n1:3"}, recipe(env={"CUDA_VISIBLE_DEVICES": "3,2"}), "n2:2,3"),
        ({"a": "n1:3"}, recipe(env={"CUDA_VISIBLE_DEVICES": "GPU-5f1e"}), "n2"),
    ],
)
def test_it_packs_so_that_nodes_gpus_and_aligned_groups_stay_free(held, asked, gets):
    assert where(Yard(3).fill(**held).deploy("svc", asked)) == gets


@pytest.mark.parametrize(
    ("held", "asked", "gets"),
    [
        ({"svc": "n2:5", "a": "n1:0"}, recipe(), "n2:5"),
        ({"svc": "n2:5"}, recipe(2), "n2:4,5"),
        ({"svc": "n2:5", "a": "n2:4"}, recipe(2), "n2:5,6"),
        ({"svc": "n2:4,5,6,7"}, recipe(2), "n2:4,5"),
        ({"svc": "n2:5", "a": "n2:4"}, recipe(8), "n1"),
        ({"svc": "n2:5/20", "a": "n2:5/20"}, recipe(gb=50), "n2:5"),
        ({"svc": "n2:5/20", "a": "n2:5/20"}, recipe(gb=60), "n2:4"),
        ({"svc": "n2:5"}, recipe(16), "n2 n1"),
        ({"svc": "n3:1 n2:1"}, recipe(2, required_nodes=2), "n3:1 n2:1"),
    ],
)
def test_a_redeploy_keeps_what_it_can(held, asked, gets):
    assert where(Yard(3).fill(**held).deploy("svc", asked)) == gets


def test_the_first_kept_allocation_that_is_free_is_taken_whole():
    yard = Yard(3)
    taken, free = (yard.place("svc", recipe(), nodes=(node,)) for node in ("n2", "n3"))
    yard.fill(a="n2:0")
    assert yard.place("svc", recipe(), keep=[taken, free]) == free
    assert where(yard.place("svc", recipe(), keep=[taken])) == "n2:1"


@pytest.mark.parametrize(
    ("held", "asked", "gets"),
    [
        ({"svc": "n2:5", "a": "n1:0,1,2,3,4,5,6"}, recipe(), "n2:4"),
        ({"svc": "n2:5/20"}, recipe(gb=20), "n2:4"),
        ({"svc": "n2:0/20", "a": "n2:1,2,3,4,5,6,7"}, recipe(gb=20), "n1:0"),
        ({"svc": "n2:0/20", "a": "n2:1,2,3,4,5,6,7", "b": "n1"}, recipe(gb=20), "n2:0"),
        ({"svc": "n1"}, recipe(8), "n2"),
        ({"svc": "n1", "a": "n2:0"}, recipe(8), None),
        ({"svc": "n2:0/40", "a": "n2:1,2,3,4,5,6,7", "b": "n1"}, recipe(gb=40), None),
    ],
)
def test_beside_its_release_it_takes_other_gpus_and_displaces_nothing(held, asked, gets):
    yard = Yard(**GATEWAY).fill(**held)
    if gets:
        assert where(yard.place("svc", asked, beside=True, replace=True)) == gets
    else:
        with pytest.raises(Refused, match="svc holds"):
            yard.place("svc", asked, beside=True, replace=True)


@pytest.mark.parametrize(
    ("held", "asked", "gone"),
    [
        ({"a": "n1", "b": "n2:0"}, recipe(4), ""),
        ({"a": "n1:0", "b": "n1:4", "c": "n2:0,1,2,3,4,5,6"}, recipe(8), "c"),
        ({"a": "n1:0,1,2,3", "b": "n1:4,5", "c": "n1:6,7", "d": "n2:0,2,4,6", "e": "n2:1"}, recipe(6), "d"),
        (
            {"a": "n1:0/10", "b": "n1:0/10", "c": "n1:0/50", "d": "n1:1/10"},
            recipe(gb=40, env={"CUDA_VISIBLE_DEVICES": "0"}),
            "",
        ),
    ],
)
def test_replace_displaces_as_few_as_it_can(held, asked, gone):
    yard = Yard().fill(**held)
    yard.deploy("svc", asked, replace=True)
    assert yard.displaced == tuple(gone.split())


def test_of_the_parts_on_a_gpu_only_as_many_leave_as_must():
    yard = Yard(1, "dgx-spark").fill(a="n1:0/10", b="n1:0/70", c="n1:0/20")
    yard.deploy("svc", recipe(gb=60), replace=True)
    assert yard.displaced == ("b",)


def test_a_service_on_several_nodes_is_displaced_once():
    yard = Yard(4).fill(a="n1", b="n2", wide="n3 n4")
    assert (where(yard.deploy("svc", recipe(16), replace=True)), yard.displaced) == ("n3 n4", ("wide",))


@pytest.mark.parametrize(
    ("held", "asked", "options", "gets"),
    [
        ({}, recipe(), {}, ["n1:0", "n1:1", "n1:2"]),
        ({}, recipe(gb=10), {}, ["n1:0", "n1:1", "n1:2"]),
        ({}, recipe(), {"among": ("n2", "n3")}, ["n2:0", "n3:0", "n2:1"]),
        (
            {"a": "n1:0,1,2,3", "b": "n2:0,1,2,3,4,5"},
            recipe(2),
            {"avoid": ("n3",)},
            ["n2:6,7", "n1:4,5", "n1:6,7"],
        ),
    ],
)
def test_replicas_take_different_gpus_and_spread_over_the_nodes_named(held, asked, options, gets):
    yard = Yard(3).fill(**held)
    assert [where(yard.deploy(name, asked, **options)) for name in ("svc", "svc#2", "svc#3")] == gets


def test_among_equally_good_nodes_a_replica_goes_where_none_is_and_never_displaces_one():
    yard = Yard().fill(svc="n1:0,1,2,3", a="n2:0,1,2,3")
    assert where(yard.deploy("svc#2", recipe(4))) == "n2:4,5,6,7"
    with pytest.raises(Refused, match="svc holds") as raised:
        yard.place("svc#3", recipe(8), replace=True)
    assert "--replace" not in raised.value.hint


def test_a_service_stays_on_one_type_unless_it_must_leave_a_dead_node():
    types = {"n2": {"hardware": "dgx-spark"}, "n3": {"hardware": "h200"}, "n4": {"hardware": "cpu"}}
    yard = Yard(4, each=types, **GATEWAY).fill(svc="n1")
    passed_over = {"beside": True, "avoid": ("n2",)}
    for name, options in (("svc", {"beside": True}), ("svc", passed_over), ("svc#2", {})):
        with pytest.raises(Refused, match=r"svc holds n1|svc holds GPUs"):
            yard.place(name, recipe(), **options)
    assert where(yard.place("svc", recipe(), avoid=("n1",))) == "n3:0"
    assert where(yard.place("other", recipe(hardware="h200"))) == "n3:0"


def test_a_spare_of_a_generic_type_must_have_the_same_gpus():
    yard = Yard(3, "nvidia", gpus_per_node=1, **GATEWAY).fill(svc="n1")
    models = {"n1": "RTX A6000", "n2": "RTX 3090", "n3": "RTX A6000"}
    facts = {name: NodeFacts(home="/", architecture="amd64", gpu_model=gpu) for name, gpu in models.items()}

    placing = Placing(yard.cluster, yard.surveyed, Request(recipe(), "svc"), beside=True, facts=facts)

    assert placing.allowed == ["n1", "n3"]


def test_a_service_from_shared_nodes_can_be_started_after_the_key_is_removed():
    yard = Yard(1).fill(a="n1:0", b="n1:1")

    assert (
        in_the_way(cluster(1, share_nodes=False), yard.surveyed, "a", allocation_of(yard.plan("a")), False)
        == ()
    )


def test_nodes_of_two_sizes_are_packed_as_one():
    yard = Yard(3, each={"n2": {"gpus_per_node": 4}, "n3": {"gpus_per_node": 4}})
    assert [where(yard.deploy(name, recipe(gpus))) for name, gpus in (("a", 2), ("b", 8), ("c", 4))] == [
        "n2:0,1",
        "n1",
        "n3",
    ]


def test_the_clusters_variable_sets_aside_the_gpus_that_services_may_have():
    yard = Yard(1, env={"CUDA_VISIBLE_DEVICES": "4,5,6"})
    assert [where(yard.deploy("a", recipe(2))), where(yard.deploy("b"))] == ["n1:4,5", "n1:6"]
    assert yard.plan("b").ranks[0].env["CUDA_VISIBLE_DEVICES"] == "6"
    with pytest.raises(Refused, match="b holds GPU 6 of n1"):
        yard.deploy("c")


def test_it_passes_over_a_display_gpu_and_one_that_a_stranger_is_on():
    yard = Yard(1, "nvidia")
    yard.nodes_say = {"capacities": {"n1": Capacity((1, 2, 3), 24.0, frozenset({1}))}}
    assert [where(yard.deploy(name)) for name in "abc"] == ["n1:2", "n1:3", "n1:1"]


def test_a_service_from_before_nodes_were_shared_holds_them_whole_until_it_is_redeployed():
    yard = Yard(1, share_nodes=False)
    yard.change("old", desired="running", current=yard.release("old", recipe(), None))
    yard.cluster = cluster(1)
    with pytest.raises(Refused, match="old holds n1"):
        yard.deploy("svc")
    assert (yard.deploy("old").shares[0].ports, where(yard.deploy("svc"))) == ((8000,), "n1:1")


def test_sharing_nodes_relaunches_no_service_that_fills_them():
    before, after = (make_plan(recipe(16), cluster(share_nodes=shared)) for shared in (False, True))
    assert before.fingerprint == after.fingerprint


def test_a_pending_release_a_draining_one_and_an_unknown_rank_all_hold_their_place():
    yard = Yard(**GATEWAY).fill(a="n1:0")
    old = yard.surveyed.state("a").current
    new, newer = (
        yard.release("a", recipe(), yard.place("x", recipe(env={"CUDA_VISIBLE_DEVICES": gpu})))
        for gpu in "12"
    )
    yard.change("a", current=new, previous=old, journal=Journal(action="deploy", target=newer, began_at=0))
    assert where(yard.place("svc", recipe())) == "n1:0"
    yard.runs("a", "n1", old.plan.fingerprint)
    assert where(yard.place("svc", recipe())) == "n1:3"
    yard.runs("lost", "n1", "unknown")
    assert where(yard.place("svc", recipe())) == "n2:0"


def test_what_another_run_has_reserved_or_locked_is_avoided_or_waited_for():
    yard = Yard()
    yard.sees(reserved={"other": yard.place("other", recipe(4))}, holders={"other": HOLDER})
    assert where(yard.place("svc", recipe(4))) == "n1:4,5,6,7"
    yard.sees(leases={"n2": HOLDER})
    with pytest.raises(NodeBusy, match="locked by ana"):
        yard.place("svc", recipe(8), replace=True)
    with pytest.raises(NodeBusy, match="locked by ana"):
        in_the_way(yard.cluster, yard.surveyed, "svc", yard.surveyed.reserved["other"], True)


def test_a_silent_node_is_chosen_only_by_its_own_service_and_is_named_if_it_would_have_done():
    yard = Yard().fill(own="n1:0")
    yard.lose("n1")
    assert [where(yard.deploy(name, recipe(gpus))) for name, gpus in (("own", 1), ("a", 8))] == ["n1:0", "n2"]
    with pytest.raises(Refused, match="no route"):
        yard.place("b", recipe())


def test_a_refusal_says_what_holds_what_and_whom_to_stop():
    yard = Yard().fill(chat="n1:0,1,2,3", embed="n1:4/8", coder="n2:0,1,2,3,4,5")
    with pytest.raises(Refused) as raised:
        yard.place("svc", recipe(8))
    assert raised.value.message == (
        "svc needs 8 GPUs on one node, which is more than the cluster has free: chat holds GPUs 0, 1, 2, 3 "
        "of n1; embed holds 8 GB of GPU 4 of n1; coder holds GPUs 0, 1, 2, 3, 4, 5 of n2"
    )
    assert raised.value.hint.startswith("Stop coder, or pass --replace")
    with pytest.raises(Refused, match=r"svc cannot have its place: embed holds 8 GB of GPU 4 of n1$"):
        in_the_way(yard.cluster, yard.surveyed, "svc", allocation_of(_on_gpu_4(yard)), False)


@pytest.mark.parametrize(
    ("gpus", "hint"), [("2", "Deploy chat with replicas = 2, or pass"), ("0,2", "Stop chat, or pass")]
)
def test_a_hint_names_a_service_and_never_a_replica(gpus, hint):
    yard = Yard(1).fill(**{"chat": "n1:0", "chat#2": "n1:1", "chat#3": "n1:2"})
    with pytest.raises(Refused) as raised:
        yard.place("svc", recipe(env={"CUDA_VISIBLE_DEVICES": gpus}))
    assert raised.value.hint.startswith(hint)
    with pytest.raises(InputError) as raised:
        yard.surveyed.known("chta")
    assert raised.value.hint == "Its services: chat."


@pytest.mark.parametrize(("gpus", "hint"), [(1, "Deploy chat again"), (8, "Stop chat")])
def test_a_service_from_before_share_nodes_need_not_stop_if_it_would_take_less(gpus, hint):
    yard = Yard(1, share_nodes=False, **GATEWAY)
    yard.deploy("chat", recipe(gpus))
    yard.cluster = cluster(1, **GATEWAY)
    with pytest.raises(Refused) as raised:
        yard.place("svc", recipe())
    assert raised.value.hint.startswith(hint)


@pytest.mark.parametrize(
    ("keys", "fit"), [({}, 16), ({"share_nodes": False}, 2), ({"share_nodes": False, **GATEWAY}, 2)]
)
def test_the_cluster_file_alone_shows_how_many_replicas_fit(keys, fit):
    request = Request(recipe(replicas=20))
    require_room_if_empty(cluster(**keys), request, replica_names("svc", fit))
    with pytest.raises(Refused, match=f"room for {fit} of the 20 replicas"):
        require_room_if_empty(cluster(**keys), request, replica_names("svc", 20))


def _on_gpu_4(yard):
    return make_plan(recipe(port=9000, env={"CUDA_VISIBLE_DEVICES": "4"}), yard.cluster)


@pytest.mark.parametrize(
    ("on", "asked", "said"),
    [
        ({"share_nodes": False}, recipe(gb=8), "gpu_memory_gb: .*set share_nodes = true"),
        ({"share_nodes": False, **GATEWAY}, recipe(gb=8), "gpu_memory_gb: .*set share_nodes = true"),
        ({}, recipe(gb=80), "a GPU of n1 has 76 GB to share, not 80"),
        ({"hardware": "dgx-spark"}, recipe(gb=115), "has 108.9 GB to share"),
        (
            {},
            recipe(gb=8, args=["--gpu-memory-utilization", "0.9"]),
            "says 0.9, but gpu_memory_gb comes to 0.1",
        ),
        (
            {},
            recipe(gb=8, args=["--kv-cache-memory-bytes", str(9 << 30)]),
            "alone is more than gpu_memory_gb",
        ),
        ({}, recipe(gb=8, engine="sglang", args=["--mem-fraction-static", "0.05"]), "remove the flag"),
        ({}, recipe(gb=8, env={"CUDA_VISIBLE_DEVICES": "MIG-1"}), "should give GPUs by number"),
        ({}, recipe(2, env={"CUDA_VISIBLE_DEVICES": "0,0"}), "names 1 of the 2 GPUs"),
        ({}, recipe(env={"CUDA_VISIBLE_DEVICES": "8"}), "asks for GPU 8, and n1 has GPUs 0, 1"),
    ],
)
def test_what_no_node_could_give_is_an_error_in_the_recipe(on, asked, said):
    with pytest.raises(InputError, match=f"svc.toml: .*{said}"):
        make_plan(asked, cluster(**on))
