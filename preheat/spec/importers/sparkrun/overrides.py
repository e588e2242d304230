"""`overrides`: settings that hold on some layouts only. They are settled for DGX Sparks."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable, Mapping
from typing import Any

from preheat.errors import InputError
from preheat.spec.hardware import HARDWARE
from preheat.spec.importers.sparkrun.document import Document, as_text, count_of, list_of, mapping_of

SPARK = "dgx-spark"
_MACHINE: Mapping[str, object] = {
    "platform": SPARK,
    "vendor": "nvidia",
    "accelerator": "gb10",
    "arch": "sm_121",
    "capability": ("cuda", "unified-memory", "rdma:roce-v2"),
    "memory_gb": HARDWARE[SPARK].gpu_memory_gb,
    "gpus_per_node": 1,
}
_SIZES = {"tp": "tensor", "pp": "pipeline", "dp": "data", "ep": "expert", "cp": "context"}
_ORDERINGS: Mapping[str, Callable[[float, float], bool]] = {
    "gt": operator.gt,
    "gte": operator.ge,
    "lt": operator.lt,
    "lte": operator.le,
}
_LAYERS = ("when", "defaults", "env", "container")


def with_overrides(document: Document, engine: str, notes: list[str]) -> Document:
    defaults = mapping_of(document, "defaults")
    facts = _facts(defaults, engine) if document.get("overrides") else {}
    settled = {**document, "defaults": defaults, "env": mapping_of(document, "env")}
    for entry in list_of(document, "overrides"):
        if not isinstance(entry, dict) or not (when := mapping_of(entry, "when")):
            raise InputError(f"overrides: each entry needs a `when`, and {as_text(entry)[:60]} has none")
        if unknown := [str(key) for key in entry if key not in _LAYERS]:
            raise InputError(f"overrides: an entry sets defaults, env or container, not {unknown[0]}")
        tests = [(facts.get(key), test, key) for key, test in when.items() if key != "config"]
        tests += [(defaults.get(key), test, "") for key, test in mapping_of(when, "config").items()]
        known = all(key in facts for key in when if key != "config")
        if known and all(_passes(*test) for test in tests):
            notes.append(f"applied the override for {as_text(when)}, which holds on DGX Spark at this size")
            for layer in ("defaults", "env"):
                settled[layer] = settled[layer] | mapping_of(entry, layer)
            settled["container"] = entry.get("container") or settled.get("container")
        else:
            reason = "does not hold on DGX Spark at this size" if known else "is not one that preheat knows"
            notes.append(f"not carried, as its condition {reason}: the override {as_text(entry)}")
    return settled


def depends_on_machine(document: Document) -> bool:
    return any(key in _MACHINE for entry in list_of(document, "overrides") for key in entry["when"])


def _facts(defaults: Document, engine: str) -> dict[str, Any]:
    sizes = {short: count_of(defaults, f"{kind}_parallel") or 1 for short, kind in _SIZES.items()}
    family = engine.replace(".", "-")
    runtime = "vllm-distributed" if engine == "vllm" else family
    nodes = sizes["tp"] * sizes["pp"] * sizes["dp"]
    return {**_MACHINE, **sizes, "nodes": nodes, "runtime": runtime, "runtime_family": family}


def _passes(actual: object, test: object, selector: str) -> bool:
    if not isinstance(test, dict):
        test = {"in": test}
    have = [_plain(each, selector) for each in (actual if isinstance(actual, tuple) else [actual])]
    for name, operand in test.items():
        wanted = [_plain(each, selector) for each in (operand if isinstance(operand, list) else [operand])]
        equal = actual is not None and any(each in wanted for each in have)
        if name in _ORDERINGS:
            left, right = have[0], next(iter(wanted), None)
            passed = isinstance(left, float) and isinstance(right, float) and _ORDERINGS[name](left, right)
        else:
            passed = {"eq": equal, "in": equal, "ne": not equal, "not_in": not equal}.get(name, False)
        if not passed:
            return False
    return True


def _plain(value: object, selector: str) -> float | str:
    text = as_text(value).strip().lower()
    if selector == "arch":
        return re.sub(r"^sm_?|\.|[af]$", "", text)
    return float(text) if re.fullmatch(r"-?\d+(\.\d+)?", text) else text
