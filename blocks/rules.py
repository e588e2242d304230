"""What a block's form refuses.

Prefect 3.9's block editor asks the server to validate the values against the values themselves, where it
means the block's schema, and the server stores whatever it is sent. So a block's data carries its schema's
rules, under a key that JSON Schema knows. An editor that sends the schema finds the same rules there.
"""

from __future__ import annotations

from typing import Any

from preheat.server.block_data import RULES

Schema = dict[str, Any]

_CHECKS = ("pattern", "minimum", "maximum", "minItems", "required", "dependentRequired")
_MASK = r"\*{8}"


def pattern(wanted: str, expression: str) -> Schema:
    """The form quotes the pattern in its error, so that begins with a comment in words."""
    return {"pattern": rf"(?#{wanted})^\s*({expression})?\s*$"}


def masked(wanted: str, expression: str) -> Schema:
    """The editor holds stars for a stored secret. What is typed beside them would be stored with them."""
    return {"format": "password", "pattern": rf"(?#{wanted})^({_MASK}$|(?!{_MASK}|.*{_MASK}$){expression})"}


VARIABLE = pattern("a name such as MY_NAME", r"[A-Za-z_][\w.-]*")


def with_rules(data: dict[str, Any], schema: Schema) -> dict[str, Any]:
    return {**data, RULES: [_rules(schema, schema.get("definitions", {}))]}


def _rules(field: Schema, definitions: Schema) -> Schema:
    """Every field is named, even with no rule: that is what refuses bad JSON under "Use JSON Input"."""
    field = {**field, **next((each for each in field.get("anyOf", ()) if each.get("type") != "null"), {})}
    field = {**definitions.get(field.get("$ref", "").rpartition("/")[2], {}), **field}
    rules = {check: field[check] for check in _CHECKS if check in field}
    if "enum" in field:
        rules["enum"] = [*field["enum"], None]
    if "items" in field:
        rules["items"] = _rules(field["items"], definitions)
    if "properties" in field:
        rules["properties"] = {key: _rules(inner, definitions) for key, inner in field["properties"].items()}
    return rules
