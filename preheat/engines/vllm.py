"""vLLM."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence
from types import MappingProxyType

from preheat.engines.benchmarking import BenchmarkTool, ToolRun, joined_words
from preheat.engines.companions import Companion, json_object
from preheat.engines.fp4 import missing_fp4
from preheat.engines.kv_budget import KvBudget
from preheat.engines.metrics import Counters, Meter, Scrape, known_max
from preheat.engines.protocol import (
    BOOT_SECONDS,
    COMPILER_CACHES,
    STEP_SECONDS,
    Abilities,
    Engine,
    GpuPart,
    Launch,
    Locate,
    ModelUse,
    Seat,
    Shape,
    Task,
    size,
    token_count,
)
from preheat.engines.rehearsal import VLLM
from preheat.engines.tunables import Space, Tunables
from preheat.engines.weight_files import load_formats, second_copies
from preheat.spec.flags import Flag, Flags
from preheat.spec.hardware import Hardware
from preheat.spec.vocabulary import Vocabulary

OWNED_FLAGS = {
    "tensor_parallel_size": "tensor-parallel-size",
    "pipeline_parallel_size": "pipeline-parallel-size",
    "required_nodes": "nnodes",
    "host": "host",
    "port": "port",
    "distributed_backend": "distributed-executor-backend",
}
_VOCABULARY = Vocabulary(
    aliases={
        "-tp": "tensor-parallel-size",
        "-pp": "pipeline-parallel-size",
        "-dp": "data-parallel-size",
        "-dpl": "data-parallel-size-local",
        "-ep": "enable-expert-parallel",
        "-pcp": "prefill-context-parallel-size",
        "-dcp": "decode-context-parallel-size",
        "-asc": "api-server-count",
        "-n": "nnodes",
        "-r": "node-rank",
        "-q": "quantization",
        "-sc": "speculative-config",
        "-cc": "compilation-config",
    },
    abbreviations={"tensor-": "tensor-parallel-size", "pipeline-": "pipeline-parallel-size"},
    owned=OWNED_FLAGS,
    meeting={"node_rank": "node-rank", "head": "master-addr", "rendezvous_port": "master-port"},
    refused={"headless": "preheat adds it to every rank but the first"},
    hub_flags=("tokenizer", "hf-config-path", "generation-config", "lora-modules"),
    credentials=("VLLM_API_KEY",),
    negates=True,
    borrows=("sglang",),
)
_DATA_PARALLEL_PORT = 29550
_DRAFT_TOKENS = (1, 2, 3, 5)


def _benchmark(run: ToolRun) -> list[str]:
    entrypoint, settings = run.entrypoint, run.settings
    program = entrypoint[:-1] if entrypoint[-1:] == ("serve",) and len(entrypoint) > 1 else ("vllm",)
    # vLLM draws around a length, where SGLang and preheat draw up to it.
    middle, spread = (1 + settings.range_ratio) / 2, (1 - settings.range_ratio) / (1 + settings.range_ratio)
    flags = {
        "backend": "vllm",
        "base-url": run.url,
        "model": run.model_path,
        "tokenizer": run.flags.value("tokenizer") or run.model_path,
        "served-model-name": run.model,
        "dataset-name": "random",
        "random-input-len": max(round(run.input_len * middle), 1),
        "random-output-len": max(round(run.output_len * middle), 1),
        "random-prefix-len": run.prefix_len,
        "random-range-ratio": spread,
        "num-prompts": run.requests,
        "max-concurrency": run.concurrency,
        "request-rate": "inf",
        # Its cache cannot be flushed outside development mode, so the prompts must be new.
        "seed": run.fresh_seed if settings.flush_cache else settings.seed,
    }
    if "temperature" not in run.refused_fields:
        flags["extra-body"] = '{"temperature": 0}'
    switches = ["--ignore-eos", "--disable-tqdm", "--save-result", "--save-detailed"]
    if run.flags.has("trust-remote-code"):
        switches.append("--trust-remote-code")
    return [*program, "bench", "serve", *joined_words(flags), *switches, "--result-filename"]


def _speculates(flags: Flags) -> bool:
    names = ("speculative-config", "speculative-model", "spec-method", "spec-model")
    return any(flag.name.partition(".")[0] in names for flag in flags)


def _search_space(flags: Flags) -> Space:
    space: dict[str, tuple[str, ...]] = {"max-num-seqs": ("64", "256")}
    # Without chunked prefill, it refuses a batch that is shorter than the context.
    if not flags.has("no-enable-chunked-prefill"):
        space["max-num-batched-tokens"] = ("2048", "8192", "16384")
    config, key = json_object(flags.value("speculative-config")), "num_speculative_tokens"
    if key in config:
        counts = (count for count in _DRAFT_TOKENS if count != config[key])
        space["speculative-config"] = tuple(json.dumps(config | {key: count}) for count in counts)
    for flag in flags.named(f"speculative-config.{key}", "spec-tokens"):
        space[flag.name] = tuple(map(str, _DRAFT_TOKENS))
    return space


def _counters(page: Scrape) -> Counters:
    ttft = "vllm:time_to_first_token_seconds"
    tokens, firsts = page.total("vllm:generation_tokens_total"), page.total(f"{ttft}_count")
    # The second is the first's name in older images.
    gaps = ("vllm:inter_token_latency_seconds_sum", "vllm:time_per_output_token_seconds_sum")
    return Counters(
        running=page.total("vllm:num_requests_running"),
        queued=page.total("vllm:num_requests_waiting"),
        kv_cache_used=page.greatest("vllm:kv_cache_usage_perc", "vllm:gpu_cache_usage_perc"),
        requests=page.total("vllm:request_success_total"),
        prompt_tokens=page.total("vllm:prompt_tokens_total"),
        output_tokens=tokens,
        first_tokens=firsts,
        ttft_seconds=page.total(f"{ttft}_sum"),
        ttft_buckets=page.buckets(ttft),
        # Not the number of gaps: with a draft, one gap ends in several tokens.
        timed_tokens=None if tokens is None or firsts is None else max(tokens - firsts, 0),
        decode_seconds=known_max(map(page.total, gaps)),
    )


class _Vllm(Engine):
    name = "vllm"
    command = ("vllm", "serve")
    port = 8000
    rendezvous_port = 29501
    one_gpu_a_node = False
    disaggregates = False
    key_env = "VLLM_API_KEY"
    env = MappingProxyType(
        {
            "VLLM_ENGINE_READY_TIMEOUT_S": BOOT_SECONDS,
            "VLLM_EXECUTE_MODEL_TIMEOUT_SECONDS": STEP_SECONDS,
            "VLLM_NO_USAGE_STATS": "1",
        }
    )
    caches = MappingProxyType({"VLLM_CACHE_ROOT": "vllm", **COMPILER_CACHES})
    phases = (
        (r"Starting to load model|Loading (model from scratch|\w+ checkpoint shards)", "loading weights"),
        (r"Loading weights took", "weights loaded"),
        (r"Dynamo bytecode transform time", "compiling"),
        (r"torch\.compile took", "compiled"),
        (r"Capturing CUDA graphs", "capturing CUDA graphs"),
        (r"Starting vLLM (API )?server", "starting the server"),
    )
    busy_metrics = ("vllm:num_requests_running", "vllm:num_requests_waiting")
    served_metrics = ("vllm:request_success_total",)
    work_metrics = (
        "vllm:prompt_tokens_total",
        "vllm:generation_tokens_total",
        "vllm:kv_cache_usage_perc",
        # The same gauge, in older images.
        "vllm:gpu_cache_usage_perc",
    )
    meter = Meter(_counters, histograms=("vllm:time_to_first_token_seconds",))
    ignore_eos = True
    token_prompts = True
    # /reset_prefix_cache exists only in development mode.
    flush_path = None
    vocabulary = _VOCABULARY
    rehearsal = VLLM
    kv_budget = KvBudget("max-model-len", "gpu-memory-utilization", 0.92, "kv-cache-memory-bytes")
    apis = ("messages", "responses")
    keeps_to_a_part = True
    benchmark_tool = BenchmarkTool(_benchmark)
    tunables = Tunables(_search_space, _speculates, busy_streams=64)
    companions = (
        Companion("tokenizer", "tokenizer", revision_flag="tokenizer-revision"),
        Companion("hf-config-path", "tokenizer", shortest="hf-c"),
        Companion("generation-config", "tokenizer", shortest="generation"),
        Companion("lora-modules", "adapter", shortest="lora-m", json_key="path"),
        Companion("default-mm-loras", "adapter", shortest="default-mm"),
    )

    def gpus(self, tensor: int, pipeline: int, flags: Flags) -> tuple[int, int]:
        copy = tensor * pipeline * size(flags, "prefill-context-parallel-size")
        total = copy * size(flags, "data-parallel-size")
        return total, total if flags.has("enable-expert-parallel") else copy

    def check(self, shape: Shape, hardware: Hardware) -> tuple[str, ...]:
        if shape.backend not in (None, "mp") and shape.nodes > 1:
            raise ValueError(f"args: the {shape.backend} executor cannot span nodes; use mp")
        context = size(shape.flags, "decode-context-parallel-size")
        if shape.tensor % context:
            raise ValueError(
                f"args: decode context parallel size {context} does not divide the tensor size {shape.tensor}"
            )
        missing = missing_fp4(shape, hardware)
        return (f"{missing}. vLLM may emulate it, more slowly, or fail.",) if missing else ()

    def with_drafts(self, flags: Flags, locate: Locate) -> Flags:
        revision = flags.value("speculative-config.revision")
        return Flags(tuple(_with_draft(flag, revision, locate) for flag in flags))

    def launch(self, seat: Seat) -> Launch:
        shape = seat.shape
        # The module behind older images has no positional model.
        by_flag = any(word.endswith("api_server") for word in seat.entrypoint)
        words = [*(["--model"] if by_flag else []), seat.model_path]
        words += [
            "--tensor-parallel-size",
            str(shape.tensor),
            "--pipeline-parallel-size",
            str(shape.pipeline),
        ]
        if shape.backend or shape.nodes > 1:
            words += ["--distributed-executor-backend", shape.backend or "mp"]
        if shape.nodes > 1:
            words += ["--nnodes", str(shape.nodes), "--node-rank", str(seat.rank)]
            words += ["--master-addr", seat.addresses[0], "--master-port", str(seat.rendezvous_port)]
        words += ["--headless"] if seat.rank else ["--host", seat.host, "--port", str(seat.port)]
        flags = seat.flags.with_default("--served-model-name", shape.model)
        if seat.rank:
            # A headless rank refuses it.
            flags = flags.without("api-server-count")
        return Launch((*words, *flags.words), _ports(seat), {"VLLM_HOST_IP": seat.addresses[seat.rank]})

    def abilities(self, shape: Shape) -> Abilities:
        flags = shape.flags
        limit = json_object(flags.value("limit-mm-per-prompt")).get(
            "image", flags.value("limit-mm-per-prompt.image")
        )
        count = limit.get("count", 1) if isinstance(limit, dict) else limit
        return Abilities(
            model=flags.value("served-model-name") or shape.model,
            task=_task(shape),
            tools=flags.has("enable-auto-tool-choice"),
            images=count not in (None, 0, "0") and not flags.has("language-model-only"),
            max_model_len=token_count(flags.value("max-model-len")),
        )

    def with_part(self, flags: Flags, part: GpuPart) -> Flags:
        fraction, own = part.fraction(), flags.value("gpu-memory-utilization")
        cache = flags.value("kv-cache-memory-bytes") or ""
        if cache.isdecimal() and float(cache) >= part.gb * 2**30:
            raise ValueError(f"args: --kv-cache-memory-bytes alone is more than gpu_memory_gb, {part.gb:g}")
        if fraction and own and not (re.fullmatch(r"[0-9]*\.?[0-9]+", own) and float(own) <= fraction):
            raise ValueError(
                f"args: --gpu-memory-utilization says {own}, but gpu_memory_gb comes to {fraction:g} "
                f"({part.gb:g} of {part.of_gb:g} GB); remove the flag"
            )
        return flags.with_default("--gpu-memory-utilization", f"{fraction:g}") if fraction else flags

    def port_flags(self, shape: Shape) -> Mapping[str, int]:
        if shape.nodes == 1 or size(shape.flags, "data-parallel-size") == 1:
            return {}
        return {"data-parallel-rpc-port": size(shape.flags, "data-parallel-rpc-port", _DATA_PARALLEL_PORT)}

    def unread_files(self, paths: Sequence[str], use: ModelUse) -> set[str]:
        # Left to itself, it picks between Mistral's copy and the other differently from version to version.
        chosen = load_formats(use.flags) in ({"hf"}, {"safetensors"})
        return second_copies(paths, use.flags, may_read_mistral=not chosen)


def _ports(seat: Seat) -> tuple[int, ...]:
    if seat.rank:
        return ()
    if seat.shape.nodes == 1:
        return (seat.port,)
    if size(seat.flags, "data-parallel-size") == 1:
        return (seat.port, seat.rendezvous_port)
    return (seat.port, seat.rendezvous_port, size(seat.flags, "data-parallel-rpc-port", _DATA_PARALLEL_PORT))


def _with_draft(flag: Flag, revision: str | None, locate: Locate) -> Flag:
    if len(flag.values) != 1:
        return flag
    if flag.name in ("speculative-config.model", "spec-model"):
        return Flag(flag.spelling, (locate(flag.values[0], revision) or flag.values[0],), flag.joined)
    config = json_object(flag.values[0]) if flag.name == "speculative-config" else {}
    model, wanted = config.get("model"), config.get("revision") or revision
    if isinstance(model, str) and (path := locate(model, wanted and str(wanted))):
        return Flag(flag.spelling, (json.dumps(config | {"model": path}),), flag.joined)
    return flag


def _task(shape: Shape) -> Task:
    """vLLM infers this from the model's files where the flags are silent; the name is all that a plan has."""
    said = " ".join(flag.values[0] for flag in shape.flags.named("runner", "task", "convert") if flag.values)
    if "generate" in said:
        return "generate"
    name = shape.model.rpartition("/")[2].lower()
    if re.search("score|classify", said) or "rerank" in name:
        return "rerank"
    return "embed" if re.search("embed|pooling", said) or "embed" in name else "generate"


ENGINE = _Vllm()
