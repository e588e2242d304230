"""What a search shows of itself."""

import csv
import io
import json

import pytest
from rich.console import Console

from preheat.cli import bench_view
from preheat.tuning.chart import pareto_chart
from preheat.tuning.labels import label_of
from preheat.tuning.report import search_report
from preheat.tuning.spreadsheet import trials_csv
from preheat.tuning.summary import summary_of
from preheat.tuning.tables import faults, intent, trials_grid
from tests.unit.tuning.searches import loaded, run, scripted, search_of

RUNS = {"": [100], "8": [150], "16": ["did not boot"]}


@pytest.mark.parametrize(
    ("values", "label"),
    [
        ({}, "the recipe as it is"),
        ({"seed": "1", "block-size": "32"}, "block-size=32"),
        ({"seed": "", "block-size": "32"}, "without seed, block-size=32"),
        ({"speculative-config": '{"method": "mtp", "tokens": 3}'}, "speculative-config.tokens=3"),
        ({"speculative-config": '{"method": "mtp"}'}, "without speculative-config.tokens"),
        ({"block-size": "a\n\x1b[2Jb"}, "block-size=a [2Jb"),
    ],
)
def test_a_trial_is_labelled_by_what_differs(values, label):
    recipe = loaded(args=["--seed", "1", "--speculative-config", '{"method":"mtp","tokens":2}'])
    search = search_of("seed=2", "block-size=32", "speculative-config={}", recipe=recipe)
    assert label_of(search, values) == label


def test_the_table_has_a_row_for_each_run_and_the_reason_for_each_fault():
    search = scripted(RUNS)
    assert trials_grid(search).rows[:4] == (
        ("1", "the recipe as it is", "measured", "100.0", "-"),
        ("2", "max-num-seqs=8", "winner", "150.0", "+50%"),
        ("3", "max-num-seqs=16", "did not boot", "-", "-"),
        ("4", "max-num-seqs=8", "repeated", "150.0", "-"),
    )
    assert faults(search) == ["Trial 3, max-num-seqs=16: did not boot (CUDA out of memory)"]


def test_at_80_columns_no_flag_or_figure_is_broken(monkeypatch):
    tries = ("max-num-batched-tokens=16384", "gpu-memory-utilization=0.95", "max-num-seqs=256")
    search = run(search_of(*tries, goal="goodput", limits={"ttft_ms": 80}), lambda each: 9000 + each.number)
    console = Console(file=io.StringIO(), width=80)
    monkeypatch.setattr(bench_view, "out", console)
    bench_view.print_grid(trials_grid(search))
    shown = console.file.getvalue()
    assert max(map(len, shown.splitlines())) <= 80
    assert all(words in shown for words in (*tries, "the recipe as it is", "281.3"))


def test_the_intent_names_the_goal_the_workload_and_the_budget():
    search = search_of('seed="",1,2,3', trials=2, time_limit="1h", limits={"ttft_ms": 300})
    goal, workload, budget, values = intent(search)
    assert goal == "The goal is throughput, with TTFT of at most 300 ms."
    assert workload == "The workload is random tokens: 128 tokens in, 32 out, at concurrency 1 and 16."
    assert "3 combinations of these values, for at most 2 trials or " in budget
    assert values == "seed: left out, 1, 2, 3"
    assert intent(search, pools=True)[1].endswith(": 128 tokens in, at concurrency 1 and 16.")


def test_the_json_has_the_trials_and_the_best_values():
    printed = json.loads(summary_of(scripted(RUNS)).model_dump_json())
    assert printed["best"] == {"max-num-seqs": "8"}
    assert [(trial["kind"], trial["score"], trial["fault"]) for trial in printed["trials"]] == [
        ("baseline", 100, None),
        ("search", 150, None),
        ("search", None, "did not boot (CUDA out of memory)"),
    ]
    assert [trial["confirms"] for trial in printed["confirmations"]] == [2] * 4


def test_users_text_stays_text_in_the_html_the_chart_and_the_csv():
    value = r"=<script>$\nope$"
    search = run(
        search_of(f"env.A={value}", recipe=loaded(name="<b>")), lambda each: 100 + 50 * len(each.values)
    )
    html = search_report(search)
    assert "<script>" not in html and "<b>" not in html
    assert "env.A==&lt;script&gt;" in html and 'src="data:image/png' in html
    assert f"2: env.A={value}" in [text.get_text() for text in pareto_chart(search).legends[0].get_texts()]
    assert list(csv.DictReader(io.StringIO(trials_csv(search))))[1]["try env.A"] == f"'{value}"


def test_a_search_in_which_nothing_booted_still_has_a_report():
    html = search_report(scripted({"": ["did not boot"], "8": ["did not boot"]}))
    assert "No trial can win" in html and "CUDA out of memory" in html and "<img" not in html
