"""From an engine's /metrics to counters, and from two samples to rates and latencies."""

import pytest

from preheat.engines import engine_named
from preheat.engines.metrics import Counters
from preheat.state.load import Load, Sample, load_between, load_of
from preheat.state.load.sampling import ServerSample

VLLM = """
vllm:num_requests_running{engine="0",model_name="a \\"b\\"} 7"} 3.0
vllm:num_requests_running{engine="1",model_name="m"} 4.0
vllm:num_requests_waiting{engine="0"} 2.0
vllm:num_requests_waiting_by_reason{engine="0",reason="capacity"} 2.0
vllm:kv_cache_usage_perc{engine="0"} 0.25
vllm:kv_cache_usage_perc{engine="1"} 0.75
vllm:request_success_total{finished_reason="stop"} 6.0
vllm:request_success_total{finished_reason="length"} 3.0
vllm:generation_tokens_total{engine="0"} 1.01e+03
vllm:prompt_tokens_total{engine="0"} NaN
vllm:time_to_first_token_seconds_bucket{le="+Inf"} 10.0
vllm:time_to_first_token_seconds_bucket{le="0.5"} 8.0
vllm:time_to_first_token_seconds_count{engine="0"} 10.0
vllm:time_to_first_token_seconds_sum{engine="0"} 2.5
vllm:inter_token_latency_seconds_count{engine="0"} 400.0
vllm:inter_token_latency_seconds_sum{engine="0"} 20.0
vllm:time_per_output_token_seconds_sum{engine="0"} 20.0
vllm:cut_short{engine="
<html>
"""
SGLANG = """
sglang:num_running_reqs{tp_rank="0",pp_rank="0",dp_rank="0"} 5.0
sglang:num_running_reqs{tp_rank="0",pp_rank="1",dp_rank="0"} 5.0
sglang:num_running_reqs{tp_rank="1",pp_rank="0",dp_rank="1"} 1.0
sglang:num_queue_reqs{tp_rank="0"} 9.0
sglang:token_usage{tp_rank="0"} 0.4
"""
SGLANG_AT_WORK = """
sglang:realtime_tokens_total{mode="decode",tp_rank="0"} 500.0
sglang:realtime_tokens_total{mode="prefill_compute",tp_rank="0"} 9000.0
sglang:generation_tokens_total 100.0
sglang:time_to_first_token_seconds_count{is_streaming="true"} 3.0
sglang:time_to_first_token_seconds_count{is_streaming="false"} 1.0
"""
LLAMA_CPP = """
llamacpp:tokens_predicted_total 30
llamacpp:tokens_predicted_seconds_total 0.383
llamacpp:requests_processing 2
llamacpp:requests_deferred 1
"""


def slot(busy, goes_on, decoded):
    return {"is_processing": busy, "next_token": [{"has_next_token": goes_on, "n_decoded": decoded}]}


@pytest.mark.parametrize(
    ("engine", "page", "documents", "expected"),
    [
        ("vllm", VLLM, {}, {"running": 7, "queued": 2, "kv_cache_used": 0.75, "requests": 9}),
        ("vllm", VLLM, {}, {"timed_tokens": 1000, "decode_seconds": 20, "prompt_tokens": None}),
        ("vllm", VLLM, {}, {"ttft_buckets": {"0.5": 8, "+Inf": 10}, "ttft_seconds": 2.5}),
        ("vllm", "vllm:gpu_cache_usage_perc 0.5", {}, {"kv_cache_used": 0.5, "running": None}),
        ("sglang", SGLANG, {}, {"running": 6, "queued": 9, "output_tokens": 0, "first_tokens": None}),
        (
            "sglang",
            SGLANG,
            {"/get_load": [{"num_reqs": 3, "num_waiting_reqs": 1}]},
            {"running": 2, "queued": 1},
        ),
        (
            "sglang",
            SGLANG,
            {"/v1/loads": {"loads": [{"num_running_reqs": 2, "num_waiting_reqs": 0}] * 2}},
            {"running": 4, "queued": 0},
        ),
        ("sglang", SGLANG, {"/v1/loads": {"detail": "no"}}, {"running": 6}),
        ("sglang", SGLANG + SGLANG_AT_WORK, {}, {"output_tokens": 504, "first_tokens": 3}),
        ("sglang", SGLANG_AT_WORK.replace("total 100", "total 0"), {}, {"first_tokens": 4}),
        ("sglang", "sglang:generation_tokens_total 100.0", {}, {"output_tokens": 100, "requests": None}),
        (
            "llama.cpp",
            LLAMA_CPP,
            {},
            {"running": 2, "queued": 1, "kv_cache_used": None, "ttft_seconds": None},
        ),
        (
            "llama.cpp",
            LLAMA_CPP,
            {"/slots": [slot(True, True, 7), slot(True, False, 30), slot(False, True, 9)]},
            {"output_tokens": 30, "unfinished_tokens": 7},
        ),
        ("llama.cpp", LLAMA_CPP, {"/slots": {"error": "off"}}, {"unfinished_tokens": 0}),
    ],
)
def test_each_engines_page_is_read_in_the_same_terms(engine, page, documents, expected):
    counters = engine_named(engine).meter.counters(page.splitlines(), documents)
    assert counters.model_dump(include=set(expected)) == expected


def sample(at, *servers, fingerprint="f", generates=True, **counters):
    """Each of `servers` is a role and its counters."""
    listed = [
        ServerSample(rank=role, role=role, at=at, counters=Counters(**own))
        for role, own in servers or [("serve", counters)]
    ]
    return Sample(fingerprint=fingerprint, generates=generates, servers=tuple(listed))


EARLY = {
    "output_tokens": 1000,
    "first_tokens": 10,
    "ttft_seconds": 1,
    "timed_tokens": 990,
    "decode_seconds": 9.9,
}
LATE = {
    "output_tokens": 1204,
    "first_tokens": 14,
    "ttft_seconds": 3,
    "timed_tokens": 1190,
    "decode_seconds": 19.9,
}
RECENT = {"output_tokens_per_s": 102, "ttft_s": 0.5, "tpot_s": 0.05, "window_s": 2, "first_tokens": 4}
UNKNOWN = {"output_tokens_per_s": None, "ttft_s": None, "tpot_s": None, "window_s": None}


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        pytest.param(sample(0, **EARLY), sample(2, **LATE), RECENT | {"queued": None}, id="at work"),
        pytest.param(
            sample(0, **EARLY),
            sample(2, **EARLY),
            {"output_tokens_per_s": 0, "ttft_s": None, "ttft_since_start_s": 0.1, "tpot_since_start_s": 0.01},
            id="idle",
        ),
        pytest.param(None, sample(2, queued=3, **LATE), UNKNOWN | {"queued": 3}, id="one sample"),
        pytest.param(sample(0, **LATE), sample(2, **EARLY), UNKNOWN, id="restarted"),
        pytest.param(sample(0, **EARLY), sample(2, fingerprint="g", **LATE), UNKNOWN, id="another release"),
        pytest.param(sample(5, **EARLY), sample(2, **LATE), UNKNOWN, id="the clock was set back"),
        pytest.param(sample(0, running=0), sample(2, **EARLY), {"ttft_s": 0.1}, id="the series appear"),
        pytest.param(
            sample(0, output_tokens=0, unfinished_tokens=90),
            sample(2, output_tokens=100, unfinished_tokens=10),
            {"output_tokens_per_s": 10},
            id="a long reply ends",
        ),
        pytest.param(
            sample(0, output_tokens=0, unfinished_tokens=90),
            sample(2, output_tokens=0),
            {"output_tokens_per_s": 0},
            id="a reply is cancelled",
        ),
        pytest.param(
            sample(0, generates=False, **EARLY),
            sample(2, generates=False, **LATE),
            {"output_tokens_per_s": None, "tpot_s": None, "ttft_s": 0.5},
            id="an embedder",
        ),
        pytest.param(
            sample(0, ("prefill", EARLY), ("decode", EARLY)),
            sample(
                2,
                ("prefill", LATE | {"running": 1, "queued": 4, "kv_cache_used": 0.9}),
                ("decode", LATE | {"running": 6, "queued": 1, "kv_cache_used": 0.2}),
            ),
            RECENT | {"running": 6, "queued": 5, "kv_cache_used": 0.9},
            id="prefill and decode",
        ),
        pytest.param(
            sample(0, ttft_buckets={"1.0": 100, "2.0": 100, "+Inf": 100}),
            sample(2, ttft_buckets={"1.0": 190, "2.0": 200, "+Inf": 200}),
            {"ttft_p95_s": 1.5},
            id="a percentile",
        ),
        pytest.param(
            sample(0, ttft_buckets={"1.0": 0, "+Inf": 0}),
            sample(2, ttft_buckets={"1.0": 0, "+Inf": 3}),
            {"ttft_p95_s": 1},
            id="beyond the last bucket",
        ),
    ],
)
def test_two_samples_give_the_load_between_them(before, after, expected):
    stored = before and Sample.model_validate_json(before.model_dump_json())
    assert load_between(stored, after).model_dump(include=set(expected)) == pytest.approx(expected)


def test_replicas_rates_are_added_and_their_latencies_weighted():
    quick = sample(0, **EARLY), sample(2, **LATE)
    slow = sample(100, running=0), sample(104, output_tokens=8, first_tokens=1, ttft_seconds=3)
    load = load_of([quick, slow])
    assert (load.output_tokens_per_s, load.ttft_s) == (104, 1)


def test_a_server_that_cannot_be_read_gives_a_reason_and_no_zeros():
    silent = Sample(fingerprint="f", servers=(ServerSample(rank="0", missing="/metrics: HTTP 401"),))
    assert load_between(sample(0, **EARLY), silent) == Load(missing=("/metrics: HTTP 401",))
