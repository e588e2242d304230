"""What a result is called, for a model that generates and for one that does not."""

import pytest

from preheat.bench.charts import latency_chart
from preheat.bench.comparison import compare_results
from preheat.bench.gate import judge
from preheat.bench.points import why_saturated
from preheat.bench.records import ClientCost, Spread, Verdict
from preheat.bench.report import comparison_report, result_report
from preheat.bench.tables import narrow_grids
from preheat.gates.benchmark.gate import Judgement
from preheat.spec.gates import Goodput
from preheat.tasks.benchmark_page import benchmark_page, description
from preheat.tuning.scores import over_limit
from tests.bench.results import result


def embedded(seconds=0.1, **table):
    found = result(seconds, 0, **table)
    nothing = {"output_tokens": 0, "output_tokens_per_s": 0, "tpot_ms": Spread(), "itl_ms": Spread()}
    return found.model_copy(update={"points": tuple(p.model_copy(update=nothing) for p in found.points)})


def sayings(measure):
    slow = measure(0.5, floors=[{"ttft_ms": 200}])
    chart = latency_chart({"": slow})
    return [
        benchmark_page(slow, {}),
        result_report(slow).rpartition('">\n')[2],
        comparison_report(compare_results(slow, slow)).rpartition("Figures")[2],
        " ".join(axes.get_xlabel() for axes in chart.axes),
        judge([slow], None).reason,
        Judgement(verdict=Verdict(outcome="passed", reason=""), result=slow).summary,
        over_limit(slow.points[0], Goodput(ttft_ms=200)),
    ]


def test_only_a_model_that_generates_has_a_first_token():
    for said in sayings(embedded):
        assert "latency" in said and not any(word in said for word in ("TTFT", "first token", "TPOT"))
    for said in sayings(result):
        assert "TTFT" in said or "first token" in said


@pytest.mark.parametrize(
    ("share", "cause", "other"),
    [(0.95, "saturated, at 95% of a core", "late"), (0.1, "40 ms late", "saturated")],
)
def test_a_generator_that_fell_behind_says_why(share, cause, other):
    said = why_saturated(ClientCost(processes=1, cpu_s=1, cpu_share=share, lag_ms=40))
    assert cause in said and other not in said


def test_the_artifact_names_its_release_and_image_and_keeps_their_text():
    subject = {
        "service": "a|*b*",
        "image": "registry:5000/engine:v2@sha256:ab",
        "image_digest": "sha256:abcdef",
    }
    found = result(subject=subject, input_len=[8, 16], goodput={"ttft_ms": 1})
    page = benchmark_page(found, {})
    assert "a|*b*" not in page + description(found)
    assert "**Release:** r1\n- **Image:** registry:5000/engine:v2 (abcdef)" in page.replace("\\", "")
    assert description(found).replace("\\", "") == "Benchmark of a|*b*@r1 (v2): on request"
    assert [(lengths, len(rates.rows), len(times.rows)) for lengths, rates, times in narrow_grids(found)] == [
        ("8 in, 32 out", 2, 2),
        ("16 in, 32 out", 2, 2),
    ]
