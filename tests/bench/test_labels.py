from datetime import UTC, datetime

import pytest

from preheat.bench.comparison import compare_results
from preheat.bench.labels import LONGEST, labels_of
from tests.bench.results import result

DRAFT = '{"method": "ngram", "num_speculative_tokens": %d, "prompt_lookup_max": 4, "prompt_lookup_min": 2}'
BARE = {"service": None, "release": None, "engine": None}
CASES = {
    "quantisation": ({"model": "o/m-GGUF:Q8_0"}, {"model": "o/m-GGUF:Q4_0"}, "Q8_0", "Q4_0"),
    "one quantisation named": ({"model": "o/m"}, {"model": "o/m:Q4_0"}, "m", "m:Q4_0"),
    "model": ({"model": "o/Qwen3-8B"}, {"model": "p/Qwen3-8B-FP8"}, "Qwen3-8B", "Qwen3-8B-FP8"),
    "owner": ({"model": "o/m:Q8_0"}, {"model": "p/m:Q8_0"}, "o/m:Q8_0", "p/m:Q8_0"),
    "file": ({"model": "/w/m-F16.gguf"}, {"model": "/w/m-Q8_0.gguf"}, "m-F16", "m-Q8_0"),
    "long model": (
        {"model": "o/Qwen3-Coder-480B-A35B-Instruct-FP8"},
        {"model": "o/Qwen3-Coder-480B-A35B-Instruct-AWQ"},
        "…oder-480B-A35B-Instruct-FP8",
        "…oder-480B-A35B-Instruct-AWQ",
    ),
    "model before image": ({"model": "o/m", "image": "i:1"}, {"model": "o/n", "image": "i:2"}, "m", "n"),
    "quantisation flag before image": (
        {"image": "i:1"},
        {"image": "i:2", "flags": {"--seed": "1", "--quantization": "fp8"}},
        "no quantization",
        "quantization fp8",
    ),
    "engine": ({"image": "v:1"}, {"engine": "sglang", "image": "s:1"}, "vllm", "sglang"),
    "tag": ({"image": "host:5000/v:v0.11"}, {"image": "host:5000/v:nightly"}, "v0.11", "nightly"),
    "digest": (
        {"image": "v:nightly", "image_digest": "sha256:" + "a" * 64},
        {"image": "v:nightly@sha256:" + "b" * 64, "image_digest": "sha256:" + "b" * 64},
        "image aaaaaaaaaaaa",
        "image bbbbbbbbbbbb",
    ),
    "flag, where one digest is unknown": (
        {"flags": {"--port": "1", "--max-num-seqs": "8"}, "image_digest": "sha256:aa"},
        {"flags": {"--port": "2", "--max-num-seqs": "64"}},
        "max-num-seqs 8",
        "max-num-seqs 64",
    ),
    "switch": ({"flags": {"--enforce-eager": ""}}, {}, "enforce-eager", "no enforce-eager"),
    "middle of a long value": (
        {"flags": {"--speculative-config": DRAFT % 3}},
        {"flags": {"--speculative-config": DRAFT % 5}},
        '…tive_tokens": 3, "prompt_l…',
        '…tive_tokens": 5, "prompt_l…',
    ),
    "variable": ({"env": {"USE_X": "0"}}, {"env": {"USE_X": "1"}}, "USE_X 0", "USE_X 1"),
    "commit": ({"model_commits": {"m": "ab"}}, {"model_commits": {"m": "cd"}}, "commit ab", "commit cd"),
    "GPUs": ({"gpus": 1}, {"gpus": 2}, "1 GPU", "2 GPUs"),
    "service": ({"flags": {"--port": "1"}}, {"service": "new", "flags": {"--port": "2"}}, "svc", "new"),
    "release": ({}, {"release": "r2"}, "r1", "r2"),
    "service and URL": ({"flags": {"--seed": "1"}}, BARE | {"url": "http://h:1"}, "svc@r1", "h:1"),
}


@pytest.mark.parametrize(("one", "other", "a", "b"), CASES.values(), ids=CASES)
def test_each_side_is_named_by_what_differs(one, other, a, b):
    labels = labels_of(*(result(subject={"engine": "vllm"} | side) for side in (one, other)))
    assert (labels.a, labels.b) == (a, b)
    assert max(len(a), len(b)) <= LONGEST


@pytest.mark.parametrize(
    ("hour", "table", "labels"),
    [
        (1, {"dataset": "text"}, ["random dataset", "text dataset"]),
        (2, {}, ["2026-01-01 01:00:00", "2026-01-01 02:00:00"]),
        (1, {}, ["first", "second"]),
    ],
)
def test_two_results_of_one_release_are_named_by_how_they_were_measured(hour, table, labels):
    def at(hour, found):
        return found.model_copy(update={"measured_at": datetime(2026, 1, 1, hour, tzinfo=UTC)})

    assert list(compare_results(at(1, result()), at(hour, result(**table))).sides) == labels


def test_warnings_name_the_side_and_the_datasets():
    warned = result(subject={"release": "r2"}, dataset="text").model_copy(update={"warnings": ("slow",)})
    assert compare_results(result(), warned).warnings == (
        "text dataset: slow",
        "the two sides were measured on different workloads, with the random and text datasets",
    )
