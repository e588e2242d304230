"""`place` on real local nodes, with real listeners. The GPU tool's output is replayed."""

import socket
import tomllib

import pytest

from preheat.errors import InputError, Refused
from preheat.placement.free_memory import fitted
from preheat.placement.likely import likely_allocations, worth_filling
from preheat.placement.place import place, place_all, require_room
from preheat.placement.request import Request
from preheat.planning.planner import make_plan
from preheat.preflight.discovery import describe_cluster
from preheat.preflight.doctor import check_all
from preheat.preflight.preview import preview
from preheat.progress import unreported
from tests.unit.placement.yard import GATEWAY, Yard, recipe, where
from tests.unit.planning.files import value


def on(machine, nodes=1, **keys):
    fleet, yard = machine.fleet(nodes, **{"share_nodes": True} | keys), Yard()
    yard.cluster = fleet.cluster
    return fleet, yard


def record(yard, asked, allocation, name="svc"):
    yard.change(name, desired="running", current=yard.release(name, asked, allocation))


def test_the_gpus_their_memory_and_their_users_are_the_nodes_own(machine):
    machine.nvidia("NVIDIA L4", 4, 23034, apps=[(0, 4242, 9000, "python")])
    fleet, yard = on(machine, hardware="nvidia")
    [share] = place(fleet, yard.surveyed, Request(recipe(2, gb=10))).shares
    assert (share.gpus, share.gpu_size_gb) == ((2, 3), 22.5)
    with pytest.raises(InputError, match=r"a GPU of n1 has 21.4 GB to share, not 22"):
        place(fleet, yard.surveyed, Request(recipe(gb=22)))


def test_on_cpu_a_slot_has_its_share_of_the_nodes_memory(machine):
    fleet, yard = on(machine, gpus_per_node=4)
    slot = place(fleet, yard.surveyed, Request(recipe(gb=0.1))).shares[0].gpu_size_gb / 4
    placed = place_all(fleet, yard.surveyed, Request(recipe(gb=slot * 0.6)), ["a", "b", "c", "d"])
    assert list(map(where, placed.values())) == ["n1:0", "n1:1", "n1:2", "n1:3"]
    with pytest.raises(Refused, match=r"room for 4 of the 5 replicas. e needs .* d holds"):
        require_room(fleet, yard.surveyed, Request(recipe(gb=slot * 0.6)), list("abcde"))
    with pytest.raises(InputError, match="a slot of n1 has"):
        place(fleet, yard.surveyed, Request(recipe(gb=slot + 1)))


def test_a_listener_is_avoided_unless_it_is_the_services_own_or_is_taken_over(machine):
    fleet, yard = on(machine, **GATEWAY)
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        port = listener.getsockname()[1]
        request = Request(recipe(port=port))
        first = place(fleet, yard.surveyed, request)
        record(yard, request.recipe, first)
        listener.listen()
        assert place(fleet, yard.surveyed, request).shares[0].ports[0] < 32768
        taking = Request(request.recipe, takeover=("old",))
        assert place(fleet, yard.surveyed, taking, preferred=["n1"]) == first
        yard.runs("svc", "n1", yard.plan("svc").fingerprint)
        assert place(fleet, yard.surveyed, request) == first
    assert first.shares[0].ports == (port,)


def test_without_the_new_keys_it_gives_whole_nodes_and_the_recipes_ports(machine):
    fleet, yard = on(machine, 3, share_nodes=False)
    request = Request(recipe(port=9000), avoid=("n1",))
    first = place(fleet, yard.surveyed, request)
    assert (where(first), first.shares[0].ports) == ("n2", (9000,))
    record(yard, request.recipe, first)
    assert yard.plan("svc").allocation is None
    assert place(fleet, yard.surveyed, Request(request.recipe)) == first
    assert where(place(fleet, yard.surveyed, Request(recipe(port=9001), avoid=("n1",)), beside=True)) == "n3"
    with pytest.raises(Refused, match="svc holds port 9000"):
        place(fleet, yard.surveyed, request, beside=True)
    with pytest.raises(Refused, match="svc holds n2"):
        place(fleet, yard.surveyed, Request(recipe(port=9001), nodes=("n2",)), beside=True)


def test_a_prefetch_covers_every_replica_and_the_node_where_the_next_release_boots(machine):
    fleet, yard = on(machine, 4, share_nodes=False, **GATEWAY)
    request = Request(recipe(replicas=2), nodes=("n2", "n3", "n4"))
    likely = likely_allocations(fleet, request, yard.surveyed, unreported)
    for name, allocation in zip(("svc", "svc#2"), likely, strict=True):
        record(yard, request.recipe, allocation, name)
    assert list(map(where, worth_filling(fleet, request, yard.surveyed, unreported))) == ["n2", "n3", "n4"]


def test_a_preview_moves_and_doctor_counts_the_replicas(machine, tmp_path):
    fleet, yard = on(machine, 2, **GATEWAY)
    request = Request(recipe(model=str(tmp_path), replicas=3))
    draft = preview(fleet, request)
    assert any("room for 2 of the 3 replicas" in text for text in draft.plan.warnings)
    before, other = draft.plan, place(fleet, yard.surveyed, Request(request.recipe, avoid=("n1",)))
    draft.move_to(other)
    assert (draft.allocation, list(draft.inspections), before.nodes) == (other, ["n2"], ("n1",))
    problems = check_all(fleet, request).problems
    assert any("room for 2 of the 3" in each.message and not each.warning for each in problems)


@pytest.mark.parametrize(("used_gb", "share"), [(0, "0.212"), (60, "0.85")])
def test_sglang_gets_the_same_memory_whoever_booted_first(machine, used_gb, share):
    machine.nvidia("NVIDIA H100", 8, 80 << 10, used=used_gb << 10)
    fleet, _ = on(machine, hardware="h100")
    plan, other = (make_plan(recipe(gb=20, engine=name), fleet.cluster) for name in ("sglang", "vllm"))
    rank = fitted(fleet.node("n1"), plan, plan.ranks[0])
    assert value(rank, "--mem-fraction-static") == share
    assert len(rank.args) == len(plan.ranks[0].args)
    assert fitted(fleet.node("n1"), other, other.ranks[0]) == other.ranks[0]


def test_cluster_init_shares_the_nodes(machine):
    assert tomllib.loads(describe_cluster("site", ["local"], {}, None))["share_nodes"] is True
