"""Whether a model's weights fit in the memory of the GPUs that share them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from preheat.agent.facts import paths
from preheat.nodes.facts import Inspection
from preheat.nodes.fleet import Fleet
from preheat.planning.pins import Pins
from preheat.planning.plan import Plan
from preheat.preflight.checks.problem import Problem
from preheat.progress import human_bytes
from preheat.spec.flags import Flags

# With any of these, what is loaded may be smaller than the files.
_SHRINKING = (
    "quantization",
    "cpu-offload-gb",
    "offload-group-size",
    "kt-weight-path",
    "dtype",
    "load-format",
)
_TIGHT = 0.92


def weights_size(fleet: Fleet, plan: Plan, pins: Pins | None) -> int:
    """Of the model and any draft model."""
    models = [{file.path: file.size for file in model.files} for model in (pins.models if pins else ())]
    if folder := plan.layouts[0].model_path:
        node = fleet.node(plan.layouts[0].node)
        models.append(node.remote(paths.weight_files)(node.path(folder)))
    return sum(map(_loaded_size, models))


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
    sizes = [gpu.memory_bytes or found.memory_bytes for found in inspections.values() for gpu in found.gpus]
    each = min(filter(None, sizes), default=0)
    room = each * plan.gpus
    if not room or size <= room * _TIGHT:
        return
    flags = Flags.parse(plan.ranks[0].args, plan.engine)
    held = f"{plan.gpus} x {human_bytes(each)} of GPU memory"
    hint = "Raise tensor_parallel_size or pipeline_parallel_size, or serve a quantized copy of the model."
    if size <= room:
        message = f"the weights ({human_bytes(size)}) leave little of {held} for the KV cache"
        yield Problem(None, message, hint, warning=True)
    elif shrinking := next((name for name in _SHRINKING if flags.has(name)), None):
        message = f"the weights ({human_bytes(size)}) fit in {held} only if --{shrinking} shrinks them"
        yield Problem(None, message, hint, warning=True)
    else:
        yield Problem(None, f"the weights ({human_bytes(size)}) do not fit in {held}", hint)
