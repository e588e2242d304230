"""What a rank is told of its share: the GPUs that it sees, and its engine's flag for the memory."""

import pytest

from preheat.planning.allocator.room import Capacity
from preheat.planning.planner import make_plan
from tests.unit.placement.yard import Yard, cluster, recipe
from tests.unit.planning.files import value

BY_BUS = {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"}


@pytest.mark.parametrize(
    ("hardware", "env", "sees"),
    [
        ("h100", {}, BY_BUS | {"CUDA_VISIBLE_DEVICES": "2,3"}),
        ("h100", {"CUDA_VISIBLE_DEVICES": "3,2"}, BY_BUS | {"CUDA_VISIBLE_DEVICES": "3,2"}),
        ("mi300x", {}, {"HIP_VISIBLE_DEVICES": "2,3", "CUDA_VISIBLE_DEVICES": "2,3"}),
        ("mi300x", {"ROCR_VISIBLE_DEVICES": "2,3"}, {"ROCR_VISIBLE_DEVICES": "2,3"}),
        ("cpu", {}, {}),
    ],
)
def test_a_rank_sees_only_its_gpus_and_they_are_numbered_once(hardware, env, sees):
    yard = Yard(1, hardware, gpus_per_node=8).fill(a="n1:0")
    yard.deploy("svc", recipe(2, env=env))
    [rank] = yard.plan("svc").ranks
    assert {name: text for name, text in rank.env.items() if "_DEVICE" in name} == sees
    assert rank.gpu_indices == (2, 3)


@pytest.mark.parametrize(
    ("hardware", "asked", "flag", "share"),
    [
        ("h100", recipe(gb=20), "--gpu-memory-utilization", "0.25"),
        ("h100", recipe(gb=0.01), "--gpu-memory-utilization", "0.001"),
        ("h100", recipe(gb=20, args=["--gpu-memory-utilization", "0.2"]), "--gpu-memory-utilization", "0.2"),
        ("dgx-spark", recipe(gb=90), "--gpu-memory-utilization", "0.743"),
        ("h100", recipe(gb=40, engine="sglang"), "--mem-fraction-static", "0.425"),
    ],
)
def test_a_part_becomes_the_engines_own_flag(hardware, asked, flag, share):
    assert value(make_plan(asked, cluster(1, hardware)).ranks[0], flag) == share


def test_an_engine_with_no_such_flag_is_warned_of_and_relaunched_when_its_part_changes():
    small, large = (make_plan(recipe(gb=gb, engine="mlx"), cluster(1)) for gb in (1, 2))
    assert "no flag that keeps it within" in small.warnings[0]
    assert small.fingerprint != large.fingerprint


def test_a_gpus_total_may_drift_without_a_relaunch_but_another_gpu_changes_the_flag():
    yard, shares = Yard(1, "nvidia"), []
    for size in (24.0, 23.6, 48.0):
        yard.nodes_say = {"capacities": {"n1": Capacity((0,), size)}}
        yard.deploy("svc", recipe(gb=12))
        shares.append(value(yard.plan("svc").ranks[0], "--gpu-memory-utilization"))
    assert shares == ["0.5", "0.5", "0.25"]


def test_an_offline_plan_says_what_it_cannot_know():
    plan = make_plan(recipe(gb=120), cluster(1, "gh200"))
    assert "--gpu-memory-utilization" not in plan.ranks[0].args
    assert any("a deploy measures the memory" in text for text in plan.assumed)
