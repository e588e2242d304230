"""SGLang."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from types import MappingProxyType

from preheat.engines.benchmarking import BenchmarkTool, ToolRun, joined_words
from preheat.engines.companions import Companion
from preheat.engines.fp4 import marlin_warnings
from preheat.engines.kv_budget import KvBudget
from preheat.engines.metrics import Counters, Meter, Scrape, known_max, known_sum
from preheat.engines.protocol import (
    BOOT_SECONDS,
    COMPILER_CACHES,
    STEP_SECONDS,
    Abilities,
    Engine,
    GpuPart,
    Launch,
    Locate,
    PrivateFile,
    Seat,
    Shape,
    Task,
    authority,
    size,
    token_count,
)
from preheat.engines.rehearsal import SGLANG
from preheat.engines.sglang_router import SglangRouter
from preheat.engines.tunables import Space, Tunables
from preheat.spec.flags import Flag, Flags
from preheat.spec.hardware import Hardware
from preheat.spec.vocabulary import Vocabulary

_VOCABULARY = Vocabulary(
    aliases={
        **dict.fromkeys(("--tp", "--tp-size"), "tensor-parallel-size"),
        **dict.fromkeys(("--pp", "--pp-size"), "pipeline-parallel-size"),
        **dict.fromkeys(("--dp", "--dp-size"), "data-parallel-size"),
        **dict.fromkeys(("--ep", "--ep-size"), "expert-parallel-size"),
        "--attention-data-parallel-size": "attn-dp-size",
        "--attention-context-parallel-size": "attn-cp-size",
        "--moe-data-parallel-size": "moe-dp-size",
        "--nccl-init-addr": "dist-init-addr",
        "--model-path": "model",
        "--speculative-algo": "speculative-algorithm",
        "--speculative-draft-model": "speculative-draft-model-path",
    },
    abbreviations={"tensor-": "tensor-parallel-size", "pipeline-": "pipeline-parallel-size"},
    owned={
        "tensor_parallel_size": "tensor-parallel-size",
        "pipeline_parallel_size": "pipeline-parallel-size",
        "required_nodes": "nnodes",
        "host": "host",
        "port": "port",
    },
    meeting={"node_rank": "node-rank", "rendezvous": "dist-init-addr"},
    hub_flags=("tokenizer-path", "lora-paths"),
    borrows=("vllm",),
)
_ATTENTION_DP_PORTS = (1, 2, 3, 4, 5, 6, 13)
_KEY_FILE = "api-key.yaml"
# Its share covers the weights and the KV cache. Activations and CUDA graphs come on top.
_DYNAMIC_SHARE = 0.15
_LEAST_DYNAMIC_GB = 2.0
# SGLang 1.0 has only the first, and older images only the second.
_RUN_BENCHMARK = """
import importlib.util, os, runpy
folders = importlib.util.find_spec("sglang").submodule_search_locations
moved = any(os.path.exists(os.path.join(each, "benchmark", "serving.py")) for each in folders)
runpy.run_module("sglang.benchmark.serving" if moved else "sglang.bench_serving", None, "__main__", True)
"""


def _benchmark(run: ToolRun) -> list[str]:
    first, settings = (run.entrypoint or ("",))[0], run.settings
    python = first if first.rpartition("/")[2].startswith("python") else "python3"
    dataset: dict[str, object] = {
        "dataset-name": settings.dataset,
        "random-input-len": run.input_len,
        "random-output-len": run.output_len,
        "random-range-ratio": settings.range_ratio,
    }
    if run.prefix_len:
        dataset = {
            "dataset-name": "generated-shared-prefix",
            "gsp-num-groups": 1,
            "gsp-prompts-per-group": run.requests,
            "gsp-system-prompt-len": run.prefix_len,
            "gsp-question-len": run.input_len,
            "gsp-output-len": run.output_len,
        }
    flags = {
        "backend": "sglang-oai",
        "base-url": run.url,
        "model": run.model_path,
        "tokenizer": run.flags.value("tokenizer-path") or run.model_path,
        "served-model-name": run.model,
        **dataset,
        "num-prompts": run.requests,
        "max-concurrency": run.concurrency,
        "request-rate": "inf",
        "seed": settings.seed,
    }
    if "temperature" in run.refused_fields:
        # The tool always sends one, and 1 is what a server assumes without it.
        flags["extra-request-body"] = '{"temperature": 1}'
    switches = ["--disable-tqdm", "--output-details", *(["--flush-cache"] if settings.flush_cache else [])]
    return [python, "-c", _RUN_BENCHMARK, *joined_words(flags), *switches, "--output-file"]


def _speculates(flags: Flags) -> bool:
    return (flags.value("speculative-algorithm") or "NONE").upper() != "NONE"


def _search_space(flags: Flags) -> Space:
    space: dict[str, tuple[str, ...]] = {"chunked-prefill-size": ("2048", "8192", "16384")}
    if flags.has("max-running-requests"):
        space["max-running-requests"] = ("64", "256")
    if not _speculates(flags):
        space["enable-mixed-chunk"] = ("true", "false")
    # With one branch, it fits the count of draft tokens to the steps itself.
    elif flags.has("speculative-num-steps") and flags.value("speculative-eagle-topk") == "1":
        space["speculative-num-steps"] = ("1", "2", "3", "5")
    return space


def _counters(page: Scrape) -> Counters:
    ttft, gaps = "sglang:time_to_first_token_seconds", "sglang:inter_token_latency_seconds"
    running, queued = _requests(page)
    firsts, finished = page.total(f"{ttft}_count"), page.total("sglang:generation_tokens_total")
    # What it calls the first token of a reply that is not streamed is the fiftieth. An embedding has none.
    timed = page.without("is_streaming", "false") if finished else page
    # The first moves with each step. The second only when a request ends, but every version has it.
    stepped = known_sum([page.total("sglang:realtime_tokens_total", mode="decode"), firsts])
    tokens = known_max([stepped, finished])
    # Its counters appear with the first request.
    unused = 0 if running is not None else None
    return Counters(
        running=running,
        queued=queued,
        kv_cache_used=page.greatest(
            "sglang:token_usage", "sglang:full_token_usage", "sglang:swa_token_usage"
        ),
        requests=page.total("sglang:num_requests_total") or unused,
        prompt_tokens=page.total("sglang:prompt_tokens_total") or unused,
        output_tokens=tokens or unused,
        first_tokens=timed.total(f"{ttft}_count"),
        ttft_seconds=timed.total(f"{ttft}_sum"),
        ttft_buckets=timed.buckets(ttft),
        timed_tokens=page.total(f"{gaps}_count"),
        decode_seconds=page.total(f"{gaps}_sum"),
    )


def _requests(page: Scrape) -> tuple[float | None, float | None]:
    """Those that run and those that wait. The gauges trail the routes by up to half a minute."""
    for answer in page.documents.values():
        with suppress(KeyError, TypeError, ValueError):
            ranks = answer["loads"] if isinstance(answer, dict) else answer
            queued = sum(int(rank["num_waiting_reqs"]) for rank in ranks)
            if isinstance(answer, dict):
                return sum(int(rank["num_running_reqs"]) for rank in ranks), queued
            return sum(int(rank["num_reqs"]) for rank in ranks) - queued, queued
    return page.total("sglang:num_running_reqs"), page.total("sglang:num_queue_reqs")


class _Sglang(Engine):
    name = "sglang"
    command = ("sglang", "serve")
    port = 30000
    rendezvous_port = 20000
    one_gpu_a_node = False
    disaggregates = True
    disaggregator = SglangRouter()
    key_env = None
    env = MappingProxyType({"SGLANG_WARMUP_TIMEOUT": BOOT_SECONDS})
    caches = MappingProxyType(
        {
            "SGLANG_CACHE_DIR": "sglang",
            "SGLANG_JIT_CACHE_DIR": "sglang-jit",
            "SGLANG_DG_CACHE_DIR": "deep-gemm",
            **COMPILER_CACHES,
        }
    )
    phases = (
        (r"Init (parallel|torch distributed) begin", "joining the other ranks"),
        (r"Load weight begin", "loading weights"),
        (r"Load weight end", "weights loaded"),
        (r"Entering DeepGEMM JIT Pre-Compile", "compiling"),
        (r"Capturing batches", "capturing CUDA graphs"),
        (r"The server is fired up and ready to roll", "ready"),
    )
    busy_metrics = ("sglang:num_running_reqs", "sglang:num_queue_reqs")
    # The scheduler counts a request neither during its prefill nor for its first decode steps.
    http_metrics = ("sglang:http_requests_active",)
    served_metrics = ("sglang:num_requests_total",)
    work_metrics = (
        "sglang:prompt_tokens_total",
        "sglang:generation_tokens_total",
        "sglang:realtime_tokens_total",
        "sglang:token_usage",
        "sglang:full_token_usage",
        "sglang:swa_token_usage",
    )
    # Its gauges are off by default and trail the truth; these routes do neither. 1.0 has only the second.
    load_route = ("/get_load", "num_reqs")
    load_routes = (("/v1/loads", "num_running_reqs+num_waiting_reqs"),)
    meter = Meter(
        _counters,
        histograms=("sglang:time_to_first_token_seconds",),
        routes=("/v1/loads", "/get_load"),
        copies=("tp_rank", "pp_rank", "moe_ep_rank", "priority"),
    )
    ignore_eos = True
    token_prompts = True
    flush_path = "/flush_cache"
    vocabulary = _VOCABULARY
    rehearsal = SGLANG
    kv_budget = KvBudget(
        "context-length", "mem-fraction-static", 0.9, attention_replicas=lambda flags: _attention_dp(flags)
    )
    apis = ("messages", "responses")
    keeps_to_a_part = True
    share_of_free_memory = "mem-fraction-static"
    # Its `random` dataset comes from the Hub.
    benchmark_tool = BenchmarkTool(_benchmark, {"HF_HUB_OFFLINE": "0"})
    tunables = Tunables(_search_space, _speculates, busy_streams=64)
    companions = (
        Companion("tokenizer-path", "tokenizer", shortest="tokenizer-p"),
        Companion("lora-paths", "adapter", shortest="lora-p", json_key="lora_path", named_by_repo=True),
        Companion("uno-lora-path", "adapter"),
        Companion("speculative-token-map", "adapter", names_a_file=True),
    )

    def gpus(self, tensor: int, pipeline: int, flags: Flags) -> tuple[int, int]:
        return tensor * pipeline * _replicas(flags), tensor * pipeline

    def check(self, shape: Shape, hardware: Hardware) -> tuple[str, ...]:
        _check_sizes(shape)
        _check_speculation(shape)
        warnings = marlin_warnings(shape, hardware)
        names = shape.flags.named("served-model-name")
        if names and (len(names[-1].values) != 1 or ":" in names[-1].values[0]):
            raise ValueError("args: SGLang's --served-model-name takes one name, with no colon in it")
        return warnings

    def with_drafts(self, flags: Flags, locate: Locate) -> Flags:
        draft = flags.value("speculative-draft-model-path")
        path = draft and locate(draft, flags.value("speculative-draft-model-revision"))
        if not path:
            return flags
        flags = flags.without("speculative-draft-model-revision")
        return flags.overridden([Flag("--speculative-draft-model-path", (path,))])

    def launch(self, seat: Seat) -> Launch:
        shape, ports = seat.shape, [seat.port]
        words = ["--model-path", seat.model_path, "--tp-size", str(shape.tensor)]
        if shape.pipeline > 1:
            words += ["--pp-size", str(shape.pipeline)]
        flags = seat.flags.with_default("--served-model-name", shape.model)
        flags = flags.with_default("--enable-metrics").with_default("--watchdog-timeout", STEP_SECONDS)
        if shape.nodes > 1:
            words += ["--nnodes", str(shape.nodes), "--node-rank", str(seat.rank)]
            words += ["--dist-init-addr", authority(seat.addresses[0], seat.rendezvous_port)]
            flags = flags.with_default("--dist-timeout", "3600")
        elif seat.rendezvous_allocated:
            # Left alone, it would take the ports from 233 above its own.
            words += ["--dist-init-addr", authority("127.0.0.1", seat.rendezvous_port)]
        if (shape.nodes > 1 or seat.rendezvous_allocated) and seat.rank == 0:
            offsets = (0, *(_ATTENTION_DP_PORTS if _attention_dp(flags) > 1 else ()))
            ports += [seat.rendezvous_port + offset for offset in offsets]
        words += ["--host", seat.host, "--port", str(seat.port)]
        files: tuple[PrivateFile, ...] = ()
        if seat.key_secret:
            if flags.has("config"):
                raise ValueError(
                    "args: SGLang takes one --config, and the API key needs it; use flags instead"
                )
            files = (PrivateFile(_KEY_FILE, "api-key: {secret}\n", seat.key_secret),)
            words += ["--config", f"{seat.private_dir}/{_KEY_FILE}"]
        return Launch(
            (*words, *flags.words), tuple(ports), {"SGLANG_HOST_IP": seat.addresses[seat.rank]}, files
        )

    def with_part(self, flags: Flags, part: GpuPart) -> Flags:
        if flags.has("mem-fraction-static"):
            raise ValueError(
                "args: --mem-fraction-static is a share of whatever memory the neighbours leave free, "
                "and gpu_memory_gb sets it at each launch; remove the flag"
            )
        dynamic = min(max(part.gb * _DYNAMIC_SHARE, _LEAST_DYNAMIC_GB), part.gb / 2)
        fraction = part.fraction(part.gb - dynamic)
        return flags.with_default("--mem-fraction-static", f"{min(fraction, 0.95):g}") if fraction else flags

    def has_rendezvous(self, shape: Shape) -> bool:
        return shape.nodes > 1 or _attention_dp(shape.flags) > 1

    def port_flags(self, shape: Shape) -> Mapping[str, int]:
        return {"nccl-port": size(shape.flags, "nccl-port")} if shape.flags.has("nccl-port") else {}

    def abilities(self, shape: Shape) -> Abilities:
        flags = shape.flags
        pooling: Task = "rerank" if "rerank" in shape.model.lower() else "embed"
        return Abilities(
            model=flags.value("served-model-name") or shape.model,
            task=pooling if flags.has("is-embedding") else "generate",
            tools=flags.has("tool-call-parser"),
            images=flags.has("enable-multimodal"),
            max_model_len=token_count(flags.value("context-length")),
        )


def _attention_dp(flags: Flags) -> int:
    older = size(flags, "data-parallel-size") if flags.has("enable-dp-attention") else 1
    return size(flags, "attn-dp-size", older)


def _replicas(flags: Flags) -> int:
    return 1 if flags.has("enable-dp-attention") else size(flags, "data-parallel-size")


def _check_sizes(shape: Shape) -> None:
    flags = shape.flags
    inside = {
        "attention data parallel size (--dp-size or --attn-dp-size)": _attention_dp(flags),
        "expert parallel size (--ep-size)": size(flags, "expert-parallel-size"),
        "--moe-dp-size": size(flags, "moe-dp-size"),
        "--attn-cp-size": size(flags, "attn-cp-size"),
    }
    for what, count in inside.items():
        if shape.tensor % count:
            raise ValueError(
                f"args: the {what}, {count}, does not divide tensor_parallel_size {shape.tensor}"
            )
    if shape.nodes > 1 and _replicas(flags) > 1:
        raise ValueError(
            "args: SGLang cannot spread --dp-size replicas over nodes; "
            "add --enable-dp-attention, or deploy one service on each node"
        )
    if shape.nodes % shape.pipeline and shape.pipeline % shape.nodes:
        raise ValueError(
            f"pipeline_parallel_size: {shape.pipeline} stages cannot be laid evenly over {shape.nodes} nodes"
        )


def _check_speculation(shape: Shape) -> None:
    if shape.pipeline == 1 or not _speculates(shape.flags):
        return
    algorithm = (shape.flags.value("speculative-algorithm") or "").upper()
    eagle = algorithm in ("EAGLE", "NEXTN")
    on_prefill = shape.role == "prefill" and (eagle or algorithm == "DSPARK")
    opted_in = shape.role == "serve" and eagle and shape.env.get("SGLANG_ENABLE_PP_SPEC") in ("1", "true")
    if not (on_prefill or opted_in):
        raise ValueError(
            f"args: SGLang cannot combine speculative decoding ({algorithm}) with pipeline parallelism "
            f"(size {shape.pipeline}); remove the --speculative flags, or use tensor parallelism alone"
        )


ENGINE = _Sglang()
