"""Rewrites the tables of reference.md from the models. Run: python docs/reference.py"""

import json
import re
from pathlib import Path
from typing import get_args

from pydantic import BaseModel

from preheat.engines import engines
from preheat.spec.cluster import Cluster
from preheat.spec.hardware import HARDWARE
from preheat.spec.reading import tables_in
from preheat.spec.recipe import Recipe

PAGE = Path(__file__).with_suffix(".md")


def current(page):
    """The page, with what lies between each pair of markers made afresh."""
    described = {}
    parts = {
        "recipe": _keys(Recipe, "", described),
        "cluster": _keys(Cluster, "", described),
        "hardware": _hardware(),
        "engines": _engines(),
    }
    return re.sub(
        r"(?s)(<!-- generated: (\w+) -->).*?(<!-- end -->)",
        lambda match: "\n\n".join([match[1], parts[match[2]], match[3]]),
        page,
    )


def _keys(model, prefix, described):
    rows, sections = [], []
    for name, field in model.model_fields.items():
        inner = None if name == "env" else next(tables_in(field.annotation), None)
        if inner is None:
            rows.append((f"`{field.alias or name}`", _default(field), field.description))
            continue
        header = f"`[[{prefix}{name}]]`" if ... in get_args(field.annotation) else f"`[{prefix}{name}]`"
        if inner in described:
            sections.append(f"### {header}\n\nThe same keys as {described[inner]}.")
        else:
            described[inner] = header if inner.__name__ != "Docker" else "a recipe's " + header
            body = _keys(inner, f"{prefix}{name}.", described)
            sections.append(f"### {header}\n\n{inner.__doc__}\n\n{body}")
    table = [_table(("key", "default", "meaning"), rows)] if rows else []
    return "\n\n".join([*table, *sections])


def _default(field):
    if field.is_required():
        return "" if (field.description or "").count("By default") else "required"
    value = field.get_default(call_default_factory=True)
    if value in (None, (), {}) or isinstance(value, BaseModel):
        return ""
    return f"`{value:g}`" if isinstance(value, float) else f"`{json.dumps(value)}`"


def _hardware():
    rows = []
    for row in HARDWARE.values():
        extras = [
            *["all NVIDIA GPUs"] * (row.vendor == "nvidia"),
            *["privileged"] * row.privileged,
            *(f"`{word}`" for word in (*row.devices, *row.group_add, *row.cap_add, *row.security_opt)),
            *(f"`{name}={value}`" for name, value in (*row.ulimits.items(), *row.env.items())),
        ]
        memory = f"{row.gpu_memory_gb or 'detected' * row.is_generic}{', shared' * row.unified_memory}"
        formats = ", ".join(row.fp4).upper()
        rows.append(
            (
                f"`{row.name}`",
                row.architecture or "any",
                "counted" if row.count_varies else row.gpus_per_node,
                memory,
                formats,
                ", ".join(extras),
            )
        )
    return _table(("name", "architecture", "slots a node", "GB a GPU", "FP4", "a container gets"), rows)


def _engines():
    rows = [
        (
            f"`{engine.name}`",
            f"`{' '.join(engine.command)}`",
            engine.port,
            engine.rendezvous_port,
            ", ".join(f"`{name}={value}`" for name, value in engine.env.items()),
        )
        for engine in engines().values()
    ]
    return _table(("engine", "usual command", "port", "rendezvous port", "default variables"), rows)


def _table(headers, rows):
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in (headers, ["---"] * len(headers), *rows))


if __name__ == "__main__":
    PAGE.write_text(current(PAGE.read_text()))
