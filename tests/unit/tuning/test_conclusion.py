"""Which trial wins, and whether its gain is real."""

import random

import pytest

from preheat.tuning.conclusion import conclude
from preheat.tuning.pareto import pareto_front
from preheat.tuning.scores import score_of
from tests.unit.tuning.searches import loaded, run, scripted, search_of

WRONG = {"rate": 900, "outcome": "failed quality", "quality": "drift is 0.3"}
LATE = {"rate": 300, "ttft": 90}


@pytest.mark.parametrize(
    ("runs", "verdict", "best", "gain", "repeats"),
    [
        pytest.param({"": [100], "8": [150], "16": [120]}, "improved", "8", 0.5, 4, id="plain gain"),
        pytest.param({"": [100], "8": [150, 100]}, "no gain", None, 0, 4, id="lucky once"),
        pytest.param({"": [100], "8": [200, 120]}, "improved", "8", 0.2, 4, id="gain is that of the repeats"),
        pytest.param({"": [50, 100], "8": [100]}, "no gain", None, 0, 4, id="cold baseline"),
        pytest.param({"": [100], "8": [60, 130]}, "improved", "8", 0.3, 4, id="slowed by its neighbours"),
        pytest.param({"": [100], "8": [80]}, "no gain", None, 0, 2, id="behind twice"),
        pytest.param({"": [100], "8": [101]}, "no gain", None, 0, 6, id="steady but tiny"),
        pytest.param({"": [100, 90, 110, 100], "8": [120, 120, 95, 110]}, "no gain", None, 0, 6, id="noisy"),
        pytest.param(
            {"": [100, 98, 102, 100], "8": [110]}, "improved", "8", 0.1, 6, id="needs a third round"
        ),
        pytest.param({"": [100], "8": [WRONG], "16": [120]}, "improved", "16", 0.2, 4, id="fast and wrong"),
        pytest.param({"": [100], "8": [{"rate": 900, "failed": 1}]}, "no gain", None, 0, 0, id="drops one"),
        pytest.param(
            {"": [100], "8": [{"rate": 900, "points": 1}]}, "no gain", None, 0, 0, id="lacks a point"
        ),
        pytest.param({"": [100], "8": ["did not boot"], "16": [120]}, "improved", "16", 0.2, 4, id="no boot"),
        pytest.param({"": [100], "8": [200, WRONG], "16": [120]}, "improved", "16", 0.2, 5, id="runner-up"),
        pytest.param({"": ["did not boot"], "8": [80]}, "improved", "8", None, 4, id="broken baseline"),
        pytest.param({"": ["did not boot", 100], "8": [80]}, "no gain", None, 0, 4, id="baseline broke once"),
        pytest.param({"": [100, "failed", 100], "8": [150]}, "improved", "8", 0.5, 6, id="a repeat broke"),
        pytest.param({"": ["did not boot"], "8": [WRONG]}, "no winner", None, None, 0, id="nothing works"),
    ],
)
def test_the_winner_and_its_gain(runs, verdict, best, gain, repeats):
    search = scripted(runs)
    conclusion = conclude(search)
    assert (conclusion.verdict, conclusion.best) == (verdict, {"max-num-seqs": best})
    assert conclusion.gain == (gain and pytest.approx(gain, abs=0.001))
    assert conclusion.values == ({"max-num-seqs": best} if best else {})
    assert sum(trial.kind == "confirmation" for trial in search.trials) == repeats


@pytest.mark.parametrize(
    ("runs", "options", "best"),
    [
        ({"": [100], "8": [LATE], "16": [150]}, {}, "8"),
        ({"": [100], "8": [LATE], "16": [150]}, {"limits": {"ttft_ms": 80}}, "16"),
        ({"": [100], "8": [LATE], "16": [150]}, {"goal": "latency"}, "8"),
        ({"": [100], "8": [LATE], "16": [150]}, {"goal": "latency", "limits": {"ttft_ms": 80}}, "16"),
        ({"": [100], "8": [LATE], "16": [150]}, {"goal": "goodput", "limits": {"ttft_ms": 80}}, "16"),
        ({"": [LATE], "8": [100]}, {"limits": {"ttft_ms": 80}}, "8"),
        ({"": [100], "8": [{"rate": 180, "gpus": 2}]}, {}, None),
        ({"": [100], "8": [{"rate": 180, "gpus": 2}]}, {"goal": "latency"}, "8"),
        ({"": [{"rate": 100, "points": 1}], "8": [150]}, {}, "8"),
    ],
)
def test_the_goal_and_the_limits_choose_the_winner(runs, options, best):
    assert conclude(scripted(runs, **options)).best == {"max-num-seqs": best}


def test_throughput_is_that_of_the_busiest_point_within_the_limits():
    search = scripted({"": [160], "8": [400]}, limits={"tpot_ms": 50})
    assert [score_of(search, trial).value for trial in search.first_runs] == pytest.approx([40, 400])


def test_a_trial_below_the_recipes_floor_cannot_win_as_it_would_not_deploy():
    recipe = loaded(benchmark={"floors": {"ttft_ms": 80}})
    search = scripted({"": [100], "8": [LATE], "16": [150]}, recipe=recipe)
    assert conclude(search).best == {"max-num-seqs": "16"}
    assert score_of(search, search.searched[0]).fault == "below a floor"


def test_when_the_baseline_stays_best_holds_the_recipes_own_values():
    recipe = loaded(args=["--max-num-seqs", "4"])
    conclusion = conclude(run(search_of("max-num-seqs=8", "seed=1", recipe=recipe), lambda _: 100))
    assert (conclusion.winner, conclusion.best) == (1, {"max-num-seqs": "4", "seed": None})


@pytest.mark.parametrize("stop_after", range(6))
def test_an_unfinished_search_claims_no_gain(stop_after):
    search = run(search_of("seed=1"), lambda each: 200 if each.values else 100, stop_after=stop_after)
    assert conclude(search).verdict == ("no gain" if stop_after else "no winner")


@pytest.mark.parametrize(("real_gain", "least", "most"), [(0, 0, 8), (0.25, 95, 100)])
def test_noise_is_seldom_taken_for_a_gain_and_seldom_hides_one(real_gain, least, most):
    chance, search = random.Random(0), search_of("seed=1,2,3,4")

    def measure(proposal):
        return 100 * chance.lognormvariate(0, 0.04) * (1 + real_gain * bool(proposal.values))

    assert least <= sum(conclude(run(search, measure)).verdict == "improved" for _ in range(100)) <= most


def test_the_front_holds_what_no_usable_point_beats_on_both_counts():
    search = scripted({"": [100], "8": [{"rate": 160, "gpus": 2}], "16": [90], "32": [WRONG]})
    front = [(each.trial, each.concurrency, each.per_user, each.per_gpu) for each in pareto_front(search)]
    assert front == [(1, 16, 6.25, 100), (2, 16, 10, 80), (1, 1, 25, 25), (2, 1, 40, 20)]
    assert "different numbers of GPUs" in conclude(search).warnings[0]
