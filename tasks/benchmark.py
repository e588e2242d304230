"""A measurement on request, and what any measurement leaves in Prefect."""

from __future__ import annotations

from collections.abc import Sequence

from prefect.artifacts import create_image_artifact, create_table_artifact

from preheat.bench.records import Result
from preheat.bench.tables import points_grid
from preheat.gates.benchmark.on_request import earlier_results, measure_release, measure_url
from preheat.progress import Progress, Report
from preheat.spec.gates import Benchmark
from preheat.state.benchmarks import trend_of
from preheat.state.records import Release
from preheat.tasks.defining import stage_task
from preheat.tasks.publishing import artifact_key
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


def publish_result(result: Result, earlier: Sequence[Result], report: Report) -> None:
    """Descriptions are markdown, so they hold no text of the user's."""
    key = artifact_key("benchmark", result.subject.service or "url")
    try:
        grid, trend = points_grid(result), trend_of(earlier, result)
        rows = [dict(zip(grid.heads, row, strict=True)) for row in grid.rows]
        outcome = result.verdict.outcome if result.verdict else "on request"
        create_table_artifact(rows, key, f"Benchmark: {outcome}, with the {result.settings.dataset} dataset")
        # One point is no curve, and the plotting library takes a second to load.
        if len(result.points) > 1 or len(trend) > 1:
            from preheat.bench.charts import data_url, latency_chart, trend_chart

            create_image_artifact(
                data_url(latency_chart({"": result})), f"{key}-latency", "Throughput against latency"
            )
            if len(trend) > 1:
                create_image_artifact(data_url(trend_chart(trend)), f"{key}-trend", "Throughput by release")
    except Exception as error:
        # A chart is never worth a rollback.
        report(Progress(f"the benchmark's artifacts were not published: {error!r}", warning=True))
