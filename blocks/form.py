"""Schemas as the Prefect UI draws them best."""

from __future__ import annotations

from typing import Any

SCALARS = ("string", "integer", "number")
_NONE = {"type": "null"}
_VERSION_KEY = "preheat_form"
FORM_VERSION = {_VERSION_KEY: 1}
"""Raised with each change to a block's form, so that an earlier release leaves a later one's blocks alone."""


def with_plain_fields(schema: Any, kinds: tuple[str, ...] = SCALARS) -> Any:
    """The UI draws `str | None` as two tabs. A field that may be left empty says the same."""
    if not isinstance(schema, dict):
        return schema
    field = {key: with_plain_fields(value, kinds) for key, value in schema.items()}
    match field.get("anyOf"):
        case [kind, other] if kind.get("type") in kinds and other == _NONE:
            return kind | {key: value for key, value in field.items() if key != "anyOf" and value is not None}
    return field


def in_order(fields: dict[str, Any]) -> dict[str, Any]:
    """PostgreSQL does not keep the order of keys."""
    return {key: field | {"position": place} for place, (key, field) in enumerate(fields.items())}


def is_from_a_later_release(schema: dict[str, Any]) -> bool:
    return bool(schema.get(_VERSION_KEY, 0) > FORM_VERSION[_VERSION_KEY])
