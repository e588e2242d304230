"""Measure a service, or any OpenAI-compatible server."""

from typing import Literal

from preheat.bench.records import Result
from preheat.errors import InputError
from preheat.gates.benchmark.on_request import serving_release, settings_with
from preheat.spec.cluster import LOCAL
from preheat.spec.gates import Benchmark, Dataset
from preheat.tasks.benchmark import measure_address, measure_service, summed_up
from preheat.tasks.defining import service_flow
from preheat.tasks.run import open_run


@service_flow("benchmark")
def benchmark(
    service: str | None = None,
    cluster: str = LOCAL,
    url: str | None = None,
    model: str | None = None,
    concurrency: list[int] | None = None,
    input_len: list[int] | None = None,
    output_len: list[int] | None = None,
    prefix_len: list[int] | None = None,
    requests: int | None = None,
    tool: Literal["preheat", "engine"] | None = None,
    set: list[str] | None = None,
    credentials: str | None = None,
    dataset: Dataset | None = None,
) -> Result:
    """Measure a service and store the result with its release. It changes nothing that is running.

    Args:
        service: The service whose first replica is measured. Its [benchmark] table fills what is left empty.
        cluster: A cluster block, a cluster file, or `local`.
        url: An OpenAI-compatible server to measure in place of a service.
        model: The model to ask that server for. Default: the one that it lists.
        concurrency: How many requests are in flight, at each point.
        input_len: New tokens in each prompt.
        output_len: Tokens that each request generates.
        prefix_len: Cached tokens ahead of each prompt.
        requests: Requests at each point. Default: twice the concurrency, and at least 8.
        tool: `engine` runs the engine's own benchmark from the deployed image.
        set: Other keys of [benchmark], such as `goodput.ttft_ms=500`.
        credentials: A credentials block. Default: the one named like the cluster, if any.
        dataset: `text` sends natural prose and code, which speculative decoding needs.
    """
    sweep = {"concurrency": concurrency, "input_len": input_len, "output_len": output_len}
    changes = {**sweep, "prefix_len": prefix_len, "requests": requests, "tool": tool, "dataset": dataset}
    with open_run(cluster, credentials) as run:
        if url and not service:
            settings = settings_with(Benchmark(), changes, set or ())
            return summed_up(run, measure_address(run, url, model, settings), None)
        if url or not service:
            raise InputError("a benchmark needs either a service or a url")
        release = serving_release(run.fleet, service)
        settings = settings_with(release.plan.benchmark, changes, set or ())
        return summed_up(run, measure_service(run, release, settings), release)
