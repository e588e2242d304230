"""Schemas as the Prefect UI draws them best."""

from __future__ import annotations

from typing import Any

SCALARS = ("string", "integer", "number")
_NONE = {"type": "null"}


def with_plain_fields(schema: Any, kinds: tuple[str, ...] = SCALARS) -> Any:
    """The UI draws `str | None` as two tabs. A field that may be left empty says the same."""
    if not isinstance(schema, dict):
        return schema
    field = {key: with_plain_fields(value, kinds) for key, value in schema.items()}
    match field.get("anyOf"):
        case [kind, other] if kind.get("type") in kinds and other == _NONE:
            return kind | {key: value for key, value in field.items() if key != "anyOf" and value is not None}
    return field
