"""Which trial runs next."""

import random
import subprocess
import sys

import pytest

from preheat.tuning.records import Search
from preheat.tuning.schedule import method_of, next_trial
from preheat.tuning.scores import ranked
from tests.unit.tuning.searches import loaded, run, scripted, search_of

WIDE = ("max-num-seqs=1,2,4,8,16,32", "block-size=8,16,32,64,128", "enforce-eager=true,false")


def hill(proposal):
    """Its top is 16 sequences and blocks of 32, without eager mode."""
    if not proposal.values:
        return 100
    seqs, block = (int(proposal.values[flag]).bit_length() for flag in ("max-num-seqs", "block-size"))
    return (
        1000 - 90 * abs(seqs - 5) - 60 * abs(block - 6) - 200 * (proposal.values["enforce-eager"] == "true")
    )


def test_the_baseline_runs_first_and_alone():
    search = search_of(*WIDE)
    first = next_trial(search)
    assert (first.number, first.kind, first.values) == (1, "baseline", {})
    assert next_trial(search, [first]) is None


@pytest.mark.parametrize(
    ("options", "method", "searched"),
    [
        ({"trials": 60}, "grid", 60),
        ({"trials": 59}, "optuna", 59),
        ({}, "optuna", 12),
        ({"time_limit": "2h"}, "grid", 60),
        ({"time_limit": "10m"}, "optuna", 9),
        ({"time_limit": "10m", "trials": 3}, "optuna", 3),
        ({"time_limit": "1s"}, "optuna", 1),
    ],
)
def test_the_budget_chooses_the_method_and_ends_the_search(options, method, searched):
    search = run(search_of(*WIDE, **options), hill)
    assert (method_of(search), len(search.searched)) == (method, searched)
    assert search.trials[-1].kind == "confirmation"


@pytest.mark.parametrize("trials", [20, 58, 59])
@pytest.mark.parametrize("at_once", [1, 4])
def test_no_combination_runs_twice_nor_the_recipes_own(trials, at_once):
    recipe = loaded(args=["--max-num-seqs", "16", "--block-size", "32", "--no-enforce-eager"])
    search = run(search_of(*WIDE, recipe=recipe, trials=trials), hill, at_once=at_once)
    tried = {tuple(trial.values.values()) for trial in search.searched}
    assert len(tried) == len(search.searched) == trials
    assert ("16", "32", "false") not in tried


def test_confirmations_wait_for_the_search_and_run_alone():
    search = run(search_of("max-num-seqs=8,16"), lambda each: 100 * each.number, stop_after=2)
    last = next_trial(search)
    assert next_trial(search, [last]) is None
    search = run(search, lambda _: 300, stop_after=3)
    again = next_trial(search)
    assert (again.kind, again.confirms, again.values) == ("confirmation", 3, last.values)
    assert next_trial(search, [again]) is None


@pytest.mark.parametrize("stop_after", [1, 7, 14])
def test_a_stored_search_goes_on_as_if_it_had_not_stopped(stop_after):
    stored = run(search_of(*WIDE), hill, stop_after=stop_after).model_dump_json()
    resumed = run(search_of(*WIDE).resuming(Search.model_validate_json(stored)), hill)
    assert resumed.trials == run(search_of(*WIDE), hill).trials


def test_trials_that_were_running_at_an_interruption_run_again():
    stopped = run(search_of("max-num-seqs=1,2,4,8"), lambda _: 100, at_once=3, stop_after=2)
    assert [trial.number for trial in stopped.trials] == [1, 4]
    search = run(stopped, lambda _: 100)
    assert [(trial.number, *trial.values.values()) for trial in search.searched] == [
        *((2, "1"), (3, "2"), (4, "4"), (5, "8"))
    ]


def test_a_refused_combination_costs_no_budget_and_one_that_does_not_boot_does():
    def failing(outcome):
        return lambda each: outcome if each.number in (2, 3) else hill(each)

    assert len(run(search_of(*WIDE, trials=5), failing("refused")).searched) == 7
    assert len(run(search_of(*WIDE, trials=5), failing("did not boot")).searched) == 5


def test_a_space_in_which_all_is_refused_is_given_up():
    search = run(search_of(*WIDE, "seed=1,2,3", trials=200), lambda each: "refused" if each.values else 100)
    assert len(search.searched) == 100


def test_optuna_finds_more_than_chance_would():
    every = [hill(trial) for trial in run(search_of(*WIDE, trials=60), hill).searched]
    chance = random.Random(0)
    by_chance = sum(max(chance.sample(every, 15)) for _ in range(1000)) / 1000
    # The workload's seed is part of a search's identity, from which Optuna's comes.
    searches = [search_of(*WIDE, recipe=loaded(benchmark={"seed": seed}), trials=15) for seed in range(12)]
    assert sum(hill(ranked(run(search, hill))[0]) for search in searches) / 12 > by_chance


def test_the_sides_of_a_confirmation_take_turns_to_go_first():
    search = scripted({"": [100, 100, 104, 97], "8": [120, 110, 105, 108]})
    assert [bool(trial.values) for trial in search.trials[2:]] == [True, False, False, True, True, False]


def test_optuna_is_loaded_only_when_it_is_needed_and_prints_nothing():
    code = (
        "import sys; from tests.unit.tuning.searches import *\n"
        "run(search_of('seed=1,2,3'), lambda _: 100); assert 'optuna' not in sys.modules\n"
        "run(search_of('seed=1,2,3,4,5,6,7,8', trials=7), lambda _: 100); assert 'optuna' in sys.modules"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
