"""`preheat bench`."""

from typing import Annotated, Any, Literal

from cyclopts import Parameter

from preheat.bench.records import Result
from preheat.bench.spreadsheet import as_csv
from preheat.cli.bench_view import CsvOption, HtmlOption, print_points, require_writable, write_file
from preheat.cli.live import Display
from preheat.cli.options import ClusterOption, JsonOption
from preheat.cli.output import err, out, print_error, print_json, print_warning, printable
from preheat.cli.running import flows_running
from preheat.errors import InputError
from preheat.gates.benchmark.on_request import earlier_results, measure_url, serving_release, settings_with
from preheat.secrets import Secrets
from preheat.server.connecting import connect
from preheat.spec.gates import Benchmark, Dataset
from preheat.state.benchmarks import trend_of

_SWEPT = ("concurrency", "input_len", "output_len", "prefix_len")
_SET = "KEY=VALUE: any key of [benchmark], such as `goodput.ttft_ms=500` or `flush_cache=false`. Repeatable."


def bench(
    service: Annotated[str | None, Parameter(help="A service, as `preheat status` shows it.")] = None,
    /,
    *,
    cluster: ClusterOption = "",
    url: Annotated[str | None, Parameter(help="Measure this OpenAI-compatible server instead.")] = None,
    model: Annotated[str | None, Parameter(help="The model at --url. Default: the one it lists.")] = None,
    concurrency: Annotated[str | None, Parameter(help="Requests in flight, such as 1,16,64.")] = None,
    input_len: Annotated[str | None, Parameter(help="New tokens in a prompt, such as 128,1024.")] = None,
    output_len: Annotated[str | None, Parameter(help="Tokens in a reply, such as 128,1024.")] = None,
    prefix_len: Annotated[
        str | None, Parameter(help="Cached tokens before a prompt, such as 0,8192.")
    ] = None,
    requests: Annotated[int | None, Parameter(help="At each point. Default: twice the concurrency.")] = None,
    tool: Annotated[Literal["preheat", "engine"] | None, Parameter(help="Whose load generator.")] = None,
    dataset: Annotated[Dataset | None, Parameter(help="`text` sends natural prose and code.")] = None,
    sets: Annotated[list[str] | None, Parameter(name="--set", json_list=False, help=_SET)] = None,
    csv: CsvOption = None,
    html: HtmlOption = None,
    json: JsonOption = False,
) -> int:
    """Measure latency and throughput, at every combination of the lists that are given."""
    require_writable(csv, html)
    lists = dict(zip(_SWEPT, (concurrency, input_len, output_len, prefix_len), strict=True))
    changes = {**lists, "requests": requests, "tool": tool, "dataset": dataset}
    trend: list[Result] = []
    if url is not None and service is None:
        result = _of_url(url, model, settings_with(Benchmark(), changes, sets or ()))
    elif service is not None and cluster and url is None and model is None:
        result, trend = _of_service(service, cluster, changes, sets or [])
    else:
        raise InputError("give either SERVICE and --cluster, or --url with an optional --model")

    if json:
        print_json(result.model_dump(mode="json"))
    else:
        out.print(printable(f"{result.subject.model} at {result.subject.url}"))
        out.print(f"Dataset: {result.settings.dataset}")
        print_points(result)
    for warning in result.warnings:
        print_warning(warning)
    if csv:
        write_file(csv, as_csv([result]))
    if html:
        from preheat.bench.report import result_report

        write_file(html, result_report(result, trend))
    if not result.completed:
        print_error("no request succeeded")
    return 0 if result.completed else 1


def _of_url(url: str, model: str | None, settings: Benchmark) -> Result:
    """There is nothing to record, so it needs no Prefect server."""
    with Display() as display:
        display.stage_began("benchmark", None)
        return measure_url(
            url,
            model,
            settings,
            Secrets(),
            lambda update: display.stage_progressed("benchmark", None, update),
        )


def _of_service(
    service: str, name: str, changes: dict[str, Any], sets: list[str]
) -> tuple[Result, list[Result]]:
    # A mistake is refused before Prefect is started.
    with connect(name) as fleet:
        release = serving_release(fleet, service)
        settings = settings_with(release.plan.benchmark, changes, sets)
        earlier = earlier_results(fleet, service)
        if fleet.cluster.gateway:
            count = release.recipe.recipe.replicas
            which = f"the first of {count} replicas" if count > 1 else "the engine"
            err.print(f"This measures {which} directly, not through the gateway.")
    given = {key: getattr(settings, key) for key, value in changes.items() if value is not None}
    with flows_running():
        from preheat.flows.benchmark import benchmark

        result = benchmark(service, name, set=sets, **given)
    return result, trend_of(earlier, result)
