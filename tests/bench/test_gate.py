import pytest
from pydantic import ValidationError

from preheat.bench.gate import comparable, judge
from preheat.spec.gates import Benchmark
from tests.bench.results import result

SLOW = {"ttft": 0.1 / 0.7, "tpot": 0.02 / 0.7}


@pytest.mark.parametrize(
    ("measurements", "outcome"),
    [
        ([{}], "passed"),
        ([{"tpot": 0.01}], "passed"),
        ([{"ttft": 0.11, "tpot": 0.022}], "passed"),
        ([SLOW, SLOW], "breached"),
        ([SLOW, {}], "passed"),
        ([{"ttft": 0.15}, {"tpot": 0.03}], "passed"),
        ([{"ttft": 0.15}, {"ttft": 0.15}], "breached"),
        ([SLOW | {"max_regression": 0.4}], "passed"),
        ([{"tpot": 9, "max_regression": 1}], "passed"),
        ([{"others": True}], "inconclusive"),
        ([SLOW | {"others": True}], "inconclusive"),
        ([SLOW, SLOW | {"others": True}], "inconclusive"),
        ([SLOW | {"cpu": 0.99}], "inconclusive"),
        ([{"failed": 4}, {"failed": 4}], "breached"),
        ([{"failed": 99}, {"failed": 99}], "breached"),
        ([{"tokens": 4}], "passed"),
    ],
)
def test_a_release_is_judged_against_the_previous_one(measurements, outcome):
    assert judge([result(**timing) for timing in measurements], result()).outcome == outcome


def test_a_breach_says_what_fell_and_by_how_much():
    verdict = judge([result(**SLOW)], result())
    assert verdict.compared_with == "r1"
    assert verdict.reason.startswith(
        "output throughput went from 44.4 to 31.1 tokens/s (-30%) at concurrency 1"
    )


def test_a_few_milliseconds_are_noise_whatever_their_share():
    assert judge([result(0.008, 0.0004)], result(0.004, 0.0002)).outcome == "passed"


@pytest.mark.parametrize(
    ("floor", "outcome"),
    [
        ({"output_tokens_per_s": 40}, "baseline"),
        ({"output_tokens_per_s": 100}, "breached"),
        ({"output_tokens_per_s": 100, "concurrency": 16}, "baseline"),
        ({"ttft_ms": 90}, "breached"),
        ({"tpot_ms": 19}, "breached"),
        ({"goodput_per_s": 1}, "breached"),
    ],
)
def test_floors_hold_for_a_first_release_too(floor, outcome):
    assert judge([result(floors=[floor], goodput={"e2e_ms": 500})], None).outcome == outcome


def test_a_first_release_with_no_good_request_sets_no_baseline():
    assert judge([result(failed=99)], None).outcome == "inconclusive"


@pytest.mark.parametrize(
    ("change", "alike"),
    [
        ({"max_regression": 0.5, "concurrency": [16, 1], "subject": {"image_digest": "sha256:b"}}, True),
        ({"input_len": [256]}, False),
        ({"requests": 4}, False),
        ({"tool": "engine"}, False),
        ({"dataset": "text"}, False),
        ({"subject": {"model": "lab/huge"}}, False),
        ({"subject": {"gpus": 2}}, False),
    ],
)
def test_only_the_same_workload_on_the_same_model_and_hardware_is_compared(change, alike):
    assert comparable(result(), result(**change)) is alike


@pytest.mark.parametrize("floor", [{"concurrency": 3, "ttft_ms": 1}, {"goodput_per_s": 1}])
def test_a_floor_that_could_never_apply_is_refused(floor):
    with pytest.raises(ValidationError, match="floors: "):
        Benchmark.model_validate({"floors": [floor]})
