"""Whether a model's weights, and the KV cache of its longest request, fit in the GPUs' memory."""

from __future__ import annotations

import contextlib
import json
import posixpath
import re
from collections.abc import Iterator, Mapping

from preheat.agent.facts import paths
from preheat.engines import engine_or_defaults
from preheat.engines.protocol import token_count
from preheat.nodes.facts import Inspection
from preheat.nodes.fleet import Fleet
from preheat.planning.allocation import allocation_of
from preheat.planning.pins import Pins
from preheat.planning.plan import Plan
from preheat.preflight.checks.kv_cache import Config, KvCache, first_count, text_config
from preheat.preflight.checks.problem import Problem
from preheat.progress import human_bytes
from preheat.spec.flags import Flags
from preheat.supply.weights.model_config import model_config

_OFFLOADING = ("cpu-offload-gb", "offload-group-size", "kt-weight-path")
# With any of these, what is loaded may be smaller than the files.
_SHRINKING = ("quantization", *_OFFLOADING, "dtype", "load-format")
_TIGHT = 0.92


def problems(
    fleet: Fleet, plan: Plan, pins: Pins | None, inspections: Mapping[str, Inspection]
) -> Iterator[Problem]:
    size, each = weights_size(fleet, plan, pins), _smallest_gpu(plan, inspections)
    part = _part(plan)
    yield from fit_problems(plan, size, inspections)
    if 0 < size <= (part or each) * plan.gpus:
        config = model_config(fleet, plan, pins)
        for rank in plan.engine_servers:
            # A flag that is not a number is the engine's to refuse.
            with contextlib.suppress(ArithmeticError, ValueError):
                yield from context_problems(Flags.parse(rank.args, plan.engine), config, size, each, part)


def weights_size(fleet: Fleet, plan: Plan, pins: Pins | None) -> int:
    """Of the model and any draft model."""
    engine = engine_or_defaults(plan.engine)
    models = [{file.path: file.size for file in model.files} for model in (pins.models if pins else ())]
    if folder := plan.layouts[0].model_path:
        node = fleet.node(plan.layouts[0].node)
        if parts := engine.weight_parts(node.path(folder)):
            beside = node.remote(paths.weight_files)(posixpath.dirname(parts[0]))
            models.append({part: beside.get(posixpath.basename(part), 0) for part in parts})
        else:
            models.append(node.remote(paths.weight_files)(node.path(folder)))
    return sum(
        sum(size for name, size in files.items() if engine.weight_parts(name)) or _loaded_size(files)
        for files in models
    )


def _loaded_size(files: Mapping[str, int]) -> int:
    """A repo may hold its weights twice: in two formats, in a subfolder, or as one consolidated file."""
    top = {name: size for name, size in files.items() if "/" not in name}
    for suffix in (".safetensors", ".bin"):
        same = {name: size for name, size in top.items() if name.endswith(suffix)}
        sharded = sum(size for name, size in same.items() if not name.startswith("consolidated"))
        if same:
            return sharded or sum(same.values())
    return 0


def fit_problems(plan: Plan, size: int, inspections: Mapping[str, Inspection]) -> Iterator[Problem]:
    each = _part(plan) or _smallest_gpu(plan, inspections)
    more = "gpu_memory_gb" if _part(plan) else "tensor_parallel_size or pipeline_parallel_size"
    hint = f"Raise {more}, or serve a quantized copy of the model."
    room = each * plan.gpus
    if not room or size <= room * _TIGHT:
        return
    flags = Flags.parse(plan.ranks[0].args, plan.engine)
    held = f"{plan.gpus} x {human_bytes(each)} of GPU memory"
    if size <= room:
        message = f"the weights ({human_bytes(size)}) leave little of {held} for the KV cache"
        yield Problem(None, message, hint, warning=True)
    elif offloading := engine_or_defaults(plan.engine).offloading_flag(flags):
        message = (
            f"the weights ({human_bytes(size)}) do not fit in {held}, "
            f"so --{offloading} must keep some in the node's own memory, which is slower"
        )
        yield Problem(None, message, hint, warning=True)
    elif shrinking := next((name for name in _SHRINKING if flags.has(name)), None):
        message = f"the weights ({human_bytes(size)}) fit in {held} only if --{shrinking} shrinks them"
        yield Problem(None, message, hint, warning=True)
    else:
        yield Problem(None, f"the weights ({human_bytes(size)}) do not fit in {held}", hint)


def context_problems(
    flags: Flags, config: Config, weights: int, gpu_bytes: int, part: int | None = None
) -> Iterator[Problem]:
    """For one group of ranks. Only a warning, as the engines measure what this estimates."""
    engine = engine_or_defaults(flags.engine)
    budget = engine.kv_budget
    if not budget or _loads_less(flags, config):
        return
    own_limit = first_count(text_config(config), "max_position_embeddings", "n_positions", "seq_length")
    context = token_count(flags.value(budget.context_flag)) if flags.has(budget.context_flag) else own_limit
    tensor, pipeline = _count(flags, "tensor-parallel-size"), _count(flags, "pipeline-parallel-size")
    parts = pipeline * _count(flags, "decode-context-parallel-size")
    attention = max(tensor // budget.attention_replicas(flags), 1)
    cache = KvCache.of(config, _value_bytes(flags, config), attention, parts)
    if not (context and cache):
        return
    share = float(flags.value(budget.share_flag) or budget.usual_share)
    room = max((part or gpu_bytes * share) - weights / engine.gpus(tensor, pipeline, flags)[1], 0)
    more = "gpu_memory_gb" if part else f"--{budget.share_flag}"
    if budget.bytes_flag and flags.has(budget.bytes_flag):
        room, more = _bytes(flags.value(budget.bytes_flag) or ""), f"--{budget.bytes_flag}"
    if cache.size(context) <= room:
        return
    longest = cache.longest(room, context)
    remedies = [
        *[f"set --{budget.context_flag} to {longest} or less"] * bool(longest),
        f"raise {more}",
        *["add --kv-cache-dtype fp8_e4m3"] * (_value_bytes(flags, config) > 1),
    ]
    yield Problem(
        None,
        f"a context of {context} tokens needs {human_bytes(cache.size(context))} of KV cache on each GPU, "
        f"and about {human_bytes(room)} is left for it: the longest that fits is near {longest} tokens",
        f"You can {', '.join(remedies)}, or use more GPUs.",
        warning=True,
    )


def _part(plan: Plan) -> int | None:
    """The bytes of each GPU that `gpu_memory_gb` gives it."""
    gb = allocation_of(plan).shares[0].gpu_memory_gb
    return round(gb * 2**30) if gb else None


def _smallest_gpu(plan: Plan, inspections: Mapping[str, Inspection]) -> int:
    taken = {share.node: share.gpus for share in allocation_of(plan).shares}
    sizes = [
        gpu.memory_bytes or found.memory_bytes
        for node, found in inspections.items()
        for gpu in (found.gpus_at(taken[node]) if taken.get(node) else found.serving_gpus)
    ]
    return min(filter(None, sizes), default=0)


def _loads_less(flags: Flags, config: Config) -> bool:
    """Whether the weights on the GPUs are far smaller than their files."""
    quantizes = flags.has("quantization") and not _quantization(config)
    return quantizes or flags.has(*_OFFLOADING)


def _quantization(config: Config) -> object:
    return config.get("quantization_config") or text_config(config).get("quantization_config")


def _value_bytes(flags: Flags, config: Config) -> float:
    kind = flags.value("kv-cache-dtype") or "auto"
    if kind != "auto":
        return 2 if "16" in kind else 1 if re.match("fp8|int8", kind) else 0.5
    if re.search(r'"kv_cache_(scheme|quant_algo)": ["{]', json.dumps(_quantization(config))):
        return 1
    return 4 if flags.value("dtype") in ("float", "float32") else 2


def _count(flags: Flags, name: str) -> int:
    return int(flags.value(name) or 1)


def _bytes(text: str) -> float:
    """`8g` is decimal, and `8G` binary."""
    power = "kmgt".find(text[-1:].lower()) + 1
    return float(text[:-1]) * (1024 if text.isupper() else 1000) ** power if power else float(text)
