import resource
import threading

import pytest

from preheat.bench.endpoint import Endpoint
from preheat.bench.load import Load
from preheat.bench.points import point_of
from preheat.bench.records import LoadShape, Spread, Subject
from preheat.bench.sweep import Sweep
from preheat.bench.traffic import traffic_of
from preheat.bench.workload import shapes_of, time_limit_of
from preheat.errors import InputError
from preheat.nodes.fleet import Fleet, in_background
from preheat.planning.planner import make_plan
from preheat.progress import unreported
from preheat.spec.gates import Benchmark, Goodput
from tests import standin
from tests.bench.replies import DONE, STREAM, delta, whole
from tests.bench.results import result

SMALL = {"concurrency": [2], "requests": 4, "input_len": [20], "output_len": [5]}


@pytest.fixture
def measure(fleet):
    def run(plan, fleet=fleet, report=unreported, **table):
        endpoint, settings = Endpoint.of(fleet.node("n1"), plan), Benchmark.model_validate(SMALL | table)
        return Sweep(
            endpoint, Subject(model="m"), settings, lambda: traffic_of(fleet, plan), report
        ).measure()

    return run


def prompts(plan, length):
    bodies = (request["body"] for request in standin.ask(plan.api.url + "/standin/requests"))
    return [tuple(body["prompt"]) for body in bodies if len(body["prompt"]) == length]


def test_request_counts_follow_the_cookbook_unless_the_recipe_gives_its_own():
    def counts(**table):
        return [shape.requests for shape in shapes_of(Benchmark.model_validate(table))]

    assert counts(concurrency="1,16,64,256,1024,4096") == [8, 32, 128, 512, 2048, 4096]
    assert counts(concurrency=[64, 1], requests_by_concurrency={"64": 70}) == [8, 70]


def test_only_the_default_workload_has_a_time_limit_of_its_own():
    assert (time_limit_of(Benchmark()), time_limit_of(Benchmark(output_len=(1024,)))) == (60, None)


def test_figures_follow_the_definitions_and_leave_failures_out():
    samples = [(0.1, 1.1, 50, 11), (0.3, 0.5, 50, 11), (0.2, 0.2, 50, 1)]
    load = Load(samples=samples, itl_ms=Spread(), seconds=2, failed=5)
    shape = LoadShape(concurrency=2, input_len=50, output_len=11, requests=8)
    point = point_of(shape, load, Goodput(ttft_ms=250, tpot_ms=50))
    assert point.ttft_ms == Spread(mean=200, p50=200, p90=280, p99=298)
    assert point.tpot_ms.mean == 60
    assert (point.output_tokens_per_s, point.requests_per_s, point.goodput_per_s) == (11.5, 1.5, 0.5)


def test_a_generator_that_fills_its_core_is_saturated():
    assert [result(cpu=share).points[0].saturated for share in (0.5, 0.95)] == [False, True]


def test_every_combination_is_measured_at_its_exact_lengths(serve, measure):
    plan = serve(knobs={"tokens_per_chunk": 3})
    found = measure(plan, concurrency=[1, 2], input_len=[20, 40], output_len=[7], prefix_len=[0, 30])
    assert len(found.points) == 8
    for point in found.points:
        assert (point.completed, point.failed, point.other_clients) == (4, 0, False)
        assert (point.input_tokens, point.output_tokens) == (4 * (point.input_len + point.prefix_len), 28)


def test_prompts_are_seeded_and_share_only_the_prefix_that_was_asked_for(serve, measure):
    plan = serve()
    for _ in range(2):
        measure(plan)
        measure(plan, input_len=[21], flush_cache=False)
    measure(plan, prefix_len=[30])
    assert len({prompt[:4] for prompt in prompts(plan, 20)}) == 8
    assert len({prompt[8:] for prompt in prompts(plan, 20)}) == 4
    assert (len(prompts(plan, 21)), len(set(prompts(plan, 21)))) == (8, 4)
    assert [len({prompt[:end] for prompt in prompts(plan, 50)}) for end in (30, 34)] == [1, 5]


def test_a_range_ratio_draws_lengths_up_to_the_stated_one(serve, measure):
    point = measure(serve(), input_len=[100], requests=20, range_ratio=0.5).points[0]
    assert 20 * 60 < point.input_tokens < 20 * 90


def test_failed_requests_are_reported(serve, measure):
    found = measure(serve(knobs={"fail_every": 4}), requests=8)
    point = found.points[0]
    assert (point.completed, point.output_tokens) == (6, 30)
    assert point.errors == {"HTTP 500: the stand-in dropped this request": 2}
    assert "2 of 8 requests failed" in found.warnings[0]


def test_points_beyond_the_context_are_left_out(serve, measure):
    plan = serve("--max-model-len", "64")
    assert "context is 64 tokens" in measure(plan, input_len=[20, 60]).warnings[0]
    with pytest.raises(InputError, match="no point of the workload fits"):
        measure(plan, input_len=[60])


def test_a_time_limit_ends_the_sweep_and_says_what_was_left_out(serve, measure):
    found = measure(serve(knobs={"ttft_ms": 200}), concurrency=[1, 2], time_limit=0.1)
    assert [point.completed for point in found.points] == [1]
    assert "time ran out after 1 of 4" in found.warnings[0]
    assert "concurrency 2, 20 in, 5 out: left out" in found.warnings[-1]


def test_a_server_that_hangs_costs_one_timeout(serve, measure):
    plan = serve()

    def hang(progress):
        if progress.text.startswith("concurrency 2"):
            standin.ask(plan.api.url + "/standin/settings", {"fault": "request-hang"})

    found = measure(plan, report=hang, concurrency=[1, 2, 3], request_timeout=2)
    assert [point.failed for point in found.points] == [0, 2]
    assert "stopped answering" in found.warnings[-1]


def test_a_request_that_comes_and_goes_during_a_point_is_noticed(serve, measure):
    plan = serve(knobs={"ttft_ms": 400})

    def intrude():
        while standin.describe(plan.api.url)["running"] < 2:
            threading.Event().wait(0.01)
        standin.ask(plan.api.url + "/v1/completions", {"prompt": "Hello", "max_tokens": 1})

    other = in_background(intrude)
    assert measure(plan, requests=8).points[0].other_clients
    other.result()


def test_a_chat_only_server_that_refuses_unknown_fields_is_measured(fleet, scripted, loaded, measure):
    def strict(path, body):
        if "chat" not in path or "ignore_eos" in body:
            return [whole(400 if "chat" in path else 404, {"error": "no"})]
        return [STREAM, delta(content="a"), delta("stop", content="b"), DONE]

    found = measure(make_plan(loaded(scripted(strict)), fleet.cluster))
    assert (found.points[0].completed, found.points[0].output_tokens) == (4, 8)
    assert "sent no usage" in found.warnings[-1]


def test_4096_streams_are_open_at_once_whatever_the_soft_limit_on_files(fleet, serve, measure):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= hard < 8192:
        pytest.skip("the stand-in may not open 4,096 connections here")
    try:
        resource.setrlimit(resource.RLIMIT_NOFILE, (8192, hard))
        plan = serve()
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, hard))
        with Fleet(fleet.cluster) as limited:
            point = hold_then_release(plan, lambda report: measure(plan, limited, report, **MANY)).points[-1]
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
    assert (point.completed, point.failed) == (4096, 0)
    assert point.client.cpu_s > 0


MANY = {"concurrency": [1, 4096], "requests": None, "output_len": [2]}


def hold_then_release(plan, measure):
    """No request of the last point is answered until all of them have arrived."""
    settings = plan.api.url + "/standin/settings"

    def hold(progress):
        if progress.text.startswith("concurrency 4096") and not held.is_set():
            standin.ask(settings, {"fault": "request-hang"})
            held.set()

    held = threading.Event()
    measuring = in_background(lambda: measure(hold))
    while not measuring.done() and standin.describe(plan.api.url)["running"] < 4096:
        threading.Event().wait(0.1)
    standin.ask(settings, {"fault": ""})
    return measuring.result()
