"""Any run of deploys and stops, on any kind of cluster."""

from collections import Counter
from itertools import combinations

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from preheat.errors import Refused
from preheat.planning.allocation import allocation_of, clashes
from preheat.planning.planner import make_plan
from tests.unit.placement.yard import Yard, one_machine, recipe

seeded = settings(
    derandomize=True, database=None, deadline=None, max_examples=60, suppress_health_check=list(HealthCheck)
)
yards = st.builds(
    lambda together, gateway: Yard(
        3, each=one_machine(3) if together else None, gateway={} if gateway else None
    ),
    st.booleans(),
    st.booleans(),
)
recipes = st.builds(
    lambda size, gb, engine, port: recipe(size[0], gb, required_nodes=size[1], engine=engine, port=port),
    st.sampled_from([(1, 1), (2, 1), (3, 1), (4, 1), (8, 1), (2, 2), (8, 2), (16, 2)]),
    st.sampled_from([None, None, 10, 30, 50]),
    st.sampled_from(["vllm", "sglang"]),
    st.sampled_from([None, None, 8000, 8001]),
)
steps = st.tuples(
    st.sampled_from("abcdef"), recipes, st.sampled_from(["deploy", "replace", "beside", "stop"])
)


def serving(yard):
    return {name: state.serving for name, state in yard.surveyed.states.items() if state.serving}


def assert_all_fit(allocations, cluster):
    assert not any(clashes(one, other, cluster) for one, other in combinations(allocations, 2))
    used = Counter()
    for share in (share for allocation in allocations for share in allocation.shares if share.gpu_memory_gb):
        used.update({(share.node, gpu): share.gpu_memory_gb for gpu in share.gpus})
    assert max(used.values(), default=0) <= 76


@seeded
@given(yards, st.lists(steps, min_size=4, max_size=14))
def test_nothing_ever_clashes_and_a_redeploy_changes_nothing(yard, script):
    for name, asked, action in script:
        old = serving(yard).get(name)
        if action == "stop":
            yard.change(name, desired="stopped")
            continue
        try:
            yard.deploy(name, asked, replace=action == "replace", beside=action == "beside")
        except Refused:
            assert action != "replace"
            continue
        at_once = [*serving(yard).values(), *([old] if old and action == "beside" else [])]
        assert_all_fit([allocation_of(release.plan) for release in at_once], yard.cluster)
    for name, release in serving(yard).items():
        for allocation in (allocation_of(release.plan), yard.place(name, release.recipe, replace=True)):
            again = make_plan(release.recipe, yard.cluster, service=name, allocation=allocation)
            assert again.fingerprint == release.plan.fingerprint


@seeded
@given(st.lists(st.sampled_from([1, 2, 4, 8]), max_size=12))
def test_in_any_order_powers_of_two_fill_the_fewest_nodes_in_aligned_groups(sizes):
    yard = Yard(12)
    shares = [yard.deploy(f"s{number}", recipe(size)).shares[0] for number, size in enumerate(sizes)]
    assert len({share.node for share in shares}) == -(-sum(sizes) // 8)
    for gpus in filter(None, (share.gpus for share in shares)):
        assert gpus == tuple(range(gpus[0], gpus[0] + len(gpus)))
        assert gpus[0] % len(gpus) == 0
