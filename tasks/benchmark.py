"""A measurement on request, and what any measurement leaves in Prefect."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from prefect.artifacts import create_image_artifact

from preheat.bench.records import Result
from preheat.gates.benchmark.on_request import earlier_results, measure_release, measure_url
from preheat.progress import Progress, Report
from preheat.spec.gates import Benchmark
from preheat.state.benchmarks import trend_of
from preheat.state.records import Release
from preheat.tasks.benchmark_page import Charts, benchmark_page, description
from preheat.tasks.defining import stage_task
from preheat.tasks.in_time import if_in_time, publish_markdown
from preheat.tasks.publishing import artifact_key
from preheat.tasks.reporting.last_look import account_of, noted
from preheat.tasks.reporting.summary import Account, publish_account
from preheat.tasks.run import Run

_STAGE = "benchmark"


@stage_task("measure")
def measure_service(run: Run, release: Release, settings: Benchmark) -> Result:
    with run.timed(_STAGE) as report:
        earlier = earlier_results(run.fleet, release.plan.service)
        result = measure_release(run.fleet, release, settings, report)
        publish_result(result, earlier, report)
    return result


@stage_task("measure")
def measure_address(run: Run, url: str, model: str | None, settings: Benchmark) -> Result:
    with run.timed(_STAGE) as report:
        result = measure_url(url, model, settings, run.fleet.secrets, report)
        publish_result(result, (), report)
    return result


def summed_up(run: Run, result: Result, release: Release | None) -> Result:
    """A measurement changes nothing, so it has a summary and no event."""
    count = len(result.points)
    said = f"measured at {count} point{'s' * (count != 1)}"
    outcome = run.outcome_of("unchanged", release, message=said)
    subject = result.subject.service or result.subject.url
    about = {"service": subject} if release else {"service": subject, "cluster": None}
    outcome = outcome.model_copy(update=about)
    publish_account(account_of(outcome, run.fleet, ()) if release else noted(Account(outcome)))
    return result


def publish_result(result: Result, earlier: Sequence[Result], report: Report) -> None:
    key = artifact_key("benchmark", result.subject.service or "url")
    try:
        charts = _charts(result, trend_of(earlier, result))
        publish_markdown(key, description(result), benchmark_page(result, charts))
        for kind, (title, url) in charts.items():
            if_in_time(partial(create_image_artifact, url, f"{key}-{kind}", title))
    except Exception as error:
        # A chart is never worth a rollback.
        report(Progress(f"the benchmark's artifacts were not published: {error!r}", warning=True))


def _charts(result: Result, trend: Sequence[Result]) -> Charts:
    # One point is no curve, and the plotting library takes a second to load.
    if len(result.points) < 2 and len(trend) < 2:
        return {}
    from preheat.bench.charts import NARROW, data_url, latency_chart, trend_chart

    charts = {"latency": ("Throughput against latency", data_url(latency_chart({"": result}, NARROW)))}
    if len(trend) > 1:
        charts["trend"] = ("Throughput by release", data_url(trend_chart(trend, NARROW)))
    return charts
