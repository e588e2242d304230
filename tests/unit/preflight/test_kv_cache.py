"""The KV cache of one request. The configs have the shapes of published models."""

import json

import pytest

from preheat.preflight.checks.fit import context_problems
from preheat.preflight.checks.kv_cache import KvCache
from preheat.spec.flags import Flags
from tests.standin.hub import Hub
from tests.unit.preflight.test_preflight import preflight, said

GB = 10**9
GQA = {"num_hidden_layers": 80, "num_attention_heads": 64, "num_key_value_heads": 8, "hidden_size": 8192}
LLAMA = GQA | {"max_position_embeddings": 131072}
LAYER = 2 * 8 * 128 * 2
MLA = {"num_hidden_layers": 61, "num_attention_heads": 128, "kv_lora_rank": 512, "qk_rope_head_dim": 64}


@pytest.mark.parametrize(
    ("config", "split", "size"),
    [
        (GQA, {}, 80 * LAYER * 1000),
        (GQA, {"tensor": 4, "parts": 2}, 10 * LAYER * 1000),
        (GQA, {"tensor": 16}, 10 * LAYER * 1000),
        (GQA | {"head_dim": 64}, {}, 40 * LAYER * 1000),
        ({"n_layer": 6, "n_head": 12, "n_embd": 768}, {}, 6 * 2 * 768 * 2 * 1000),
        ({"text_config": GQA, "num_hidden_layers": 2}, {}, 80 * LAYER * 1000),
        (MLA, {"tensor": 8}, 61 * 576 * 2 * 1000),
        (MLA | {"linear_attn_config": {"full_attn_layers": [4, 61]}}, {}, 2 * 576 * 2 * 1000),
        (GQA | {"sliding_window": 100}, {}, 80 * LAYER * 100),
        (GQA | {"sliding_window": 100, "use_sliding_window": False}, {}, 80 * LAYER * 1000),
        (GQA | {"sliding_window": 100, "sliding_window_pattern": 4}, {}, LAYER * (20 * 1000 + 60 * 100)),
        (
            GQA | {"sliding_window": 100, "layer_types": ["sliding_attention", "full_attention"] * 40},
            {},
            LAYER * (40 * 1000 + 40 * 100),
        ),
        (GQA | {"layer_types": (["linear_attention"] * 3 + ["full_attention"]) * 20}, {}, 20 * LAYER * 1000),
        (GQA | {"full_attention_interval": 4}, {}, 20 * LAYER * 1000),
        (GQA | {"hybrid_override_pattern": "MEM*" * 20}, {}, 20 * LAYER * 1000),
        (GQA | {"attn_layer_period": 8, "attn_layer_offset": 4}, {}, 10 * LAYER * 1000),
        (GQA | {"num_kv_shared_layers": 30}, {}, 50 * LAYER * 1000),
        (
            {"num_hidden_layers": 3, "head_dim": 512, "sliding_window": 128, "compress_ratios": [0, 4, 8]},
            {},
            1024 * (3 * 128 + 250 + 125),
        ),
    ],
)
def test_the_bytes_of_a_thousand_tokens_on_one_gpu(config, split, size):
    assert KvCache.of(config, 2, **split).size(1000) == size


@pytest.mark.parametrize(
    "config",
    [{}, {"num_hidden_layers": 8}, GQA | {"num_hidden_layers": 10**9}, GQA | {"layer_types": [{}]}],
)
def test_a_config_that_is_not_understood_gives_no_estimate(config):
    assert KvCache.of(config, 2) is None


FP8_CACHE = {"quantization_config": {"kv_cache_scheme": {"num_bits": 8}}}
TP2 = "--tensor-parallel-size 2"


@pytest.mark.parametrize(
    ("engine", "args", "config", "longest"),
    [
        # Each of two 80 GB GPUs has 2 GB beside its 70 GB of weights, and a token takes 163,840 bytes.
        ("vllm", f"{TP2} --gpu-memory-utilization 0.9", LLAMA, 12207),
        ("vllm", f"{TP2} --gpu-memory-utilization 0.9 --max-model-len 12207", LLAMA, None),
        ("vllm", f"{TP2} --gpu_memory_utilization=0.9 --max-model-len 12K", LLAMA, 12207),
        ("vllm", f"{TP2} --gpu-memory-utilization 0.9 --max-model-len auto", LLAMA, None),
        ("vllm", f"{TP2} --gpu-memory-utilization 0.9 --kv-cache-dtype fp8", LLAMA, 24414),
        ("vllm", f"{TP2} --gpu-memory-utilization 0.9", LLAMA | FP8_CACHE, 24414),
        ("vllm", "-pp 2 --gpu-memory-utilization 0.9", LLAMA, 12207),
        ("vllm", f"{TP2} --gpu-memory-utilization 0.5", LLAMA, 0),
        ("vllm", f"{TP2} --kv-cache-memory-bytes 1G", LLAMA, 6553),
        ("vllm", f"{TP2} --quantization fp8", LLAMA, None),
        ("vllm", "-tp 4", LLAMA, None),
        ("sglang", "--tp-size 2 --mem-fraction-static 0.9 --context-length 65536", LLAMA, 12207),
        ("sglang", "--tp-size 2 --dp-size 2 --enable-dp-attention", LLAMA, 6103),
        ("mlx", "", LLAMA, None),
    ],
)
def test_the_warning_names_the_longest_context_that_fits(engine, args, config, longest):
    problems = list(context_problems(Flags.parse(args.split(), engine), config, 140 * GB, 80 * GB))
    named = [(each.warning, int(each.message.split()[-2])) for each in problems]
    assert named == ([] if longest is None else [(True, longest)])


def test_the_config_is_read_from_the_hub_before_any_download_and_a_hub_that_is_down_costs_only_that(machine):
    machine.nvidia("NVIDIA H100 80GB HBM3", total=81559)
    with Hub() as hub:
        commit = hub.publish("org/m", {"config.json": json.dumps(LLAMA)})
        hub.repos["org/m"].commits["c" * 40] = hub.files("org/m", commit)
        files = {"config.json": 1, "model.safetensors": 140 * GB}
        fleet = machine.fleet(hardware="h100", hf_endpoint=hub.url)
        checks = preflight(machine, fleet, {"tensor_parallel_size": 2}, files)

        assert "a context of 131072 tokens needs 21.5 GB of KV cache" in said(checks, warnings=True)
        hub.faults.down = True
        assert list(checks.check_together()) == []


def test_the_config_of_a_model_on_the_nodes_is_read_there(machine):
    machine.nvidia(total=1024)
    machine.write("model/config.json", json.dumps(LLAMA))
    machine.write("model/model.safetensors", "weights")
    checks = preflight(machine, machine.fleet(hardware="h200"), {"model": str(machine.root / "model")})
    assert "set --max-model-len to 3014 or less" in said(checks, warnings=True)


def test_with_a_part_of_a_gpu_the_cache_must_fit_in_that_part():
    flags = Flags.parse(["--max-model-len", "32768"], "vllm")
    assert list(context_problems(flags, LLAMA, 10 * GB, 80 * GB, part=30 * GB)) == []
    [problem] = context_problems(flags, LLAMA, 10 * GB, 80 * GB, part=15 * GB)
    assert "about 5.0 GB is left" in problem.message and "raise gpu_memory_gb" in problem.hint
