"""The credentials block's form, with a numbered row for each other secret."""

from __future__ import annotations

from preheat.blocks.form import FORM_VERSION, in_order, with_plain_fields
from preheat.blocks.rules import Schema, masked, pattern

ROWS = 6
"""A form has a multiple of this many."""
_MASKED_ROWS = 96
"""More than it shows, as an editor may still be open on a longer form."""

_WHOLE = masked("the whole secret, in place of the stars", "")
_ROW = {
    "name": {"type": "string", "title": "Name", **pattern("a name such as MY_TOKEN", r"\S+")},
    # It is not trimmed when read, as a stored one may need its spaces.
    "value": {
        "type": "string",
        "title": "Value",
        **masked("the whole secret, in place of the stars, with no space at either end", r"(\S|\S.*\S)?$"),
    },
}
_ABOUT_ROWS = (
    'For { secret = "NAME" } in a recipe or a cluster. A running preheat serve adds rows as these fill.'
)


def credentials_form(model_schema: Schema, rows: int = ROWS) -> Schema:
    schema: Schema = with_plain_fields(model_schema)
    fields = {
        key: field | (_WHOLE if field.get("format") == "password" else {})
        for key, field in schema["properties"].items()
        if key != "secrets"
    }
    numbers = [str(number) for number in range(1, rows + 1)]
    fields["other_secrets"] = {
        "type": "object",
        "title": "Other secrets",
        "description": _ABOUT_ROWS,
        "properties": in_order({number: _row(number) for number in numbers}),
    }
    # `secrets.*` stays, for those that have no row yet. It also makes the server refuse a save from an
    # editor that was opened on the table, which would otherwise store its stars.
    hidden = [
        *schema["secret_fields"],
        *(f"other_secrets.{number}.value" for number in range(1, max(rows, _MASKED_ROWS) + 1)),
    ]
    return schema | {"properties": in_order(fields), "secret_fields": hidden, **FORM_VERSION}


def rows_for(highest_used: int) -> int:
    """Two more can always be added."""
    return ROWS * ((highest_used + 1) // ROWS + 1)


def _row(number: str) -> Schema:
    row = {"type": "object", "title": f"Secret {number}", "properties": in_order(_ROW)}
    return row | {"dependentRequired": {"value": ["name"]}}
