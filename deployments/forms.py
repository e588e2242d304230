"""A flow's parameters as the form that the Prefect UI shows."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from prefect import Flow
from prefect.utilities.callables import parameter_schema

from preheat.blocks.form import SCALARS, with_plain_fields

_FOR_AUTOMATION = ("seen", "only", "outage", "because", "replica", "others_active")
_TITLES = {
    "to": "To release",
    "url": "URL",
    "input_len": "Input length",
    "output_len": "Output length",
    "prefix_len": "Prefix length",
    "timezone": "Time zone",
}

Choices = Mapping[str, Sequence[str]]
"""What to offer, by parameter name."""


def form_of(flow: Flow[..., Any], choices: Choices) -> dict[str, Any]:
    schema = dict(with_plain_fields(parameter_schema(flow).model_dump_for_openapi(), (*SCALARS, "array")))
    for name in _FOR_AUTOMATION:
        schema["properties"].pop(name, None)
    # They describe a recipe that `--detach` sends whole, which no one would type.
    schema.pop("definitions", None)
    for name, field in schema["properties"].items():
        field["title"] = _TITLES.get(name, name.replace("_", " ").capitalize())
        if name in choices:
            schema["properties"][name] = _dropdown(field, choices[name])
    return schema


def _dropdown(field: dict[str, Any], known: Sequence[str]) -> dict[str, Any]:
    """Any other text stays valid, so that a file's path or a new service needs no restart."""
    kept = {key: field[key] for key in ("title", "description", "position") if key in field}
    listed = [{"title": "Known", "type": "string", "enum": list(dict.fromkeys(known))}] if known else []
    return kept | (
        {"anyOf": [*listed, {"title": "Other", "type": "string"}]} if listed else {"type": "string"}
    )
