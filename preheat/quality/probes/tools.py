"""Requests that call for a tool. One proves little, so each has a schema of another shape."""

from __future__ import annotations

from typing import Any

from preheat.quality.probes.probe import Probe

_TEXT, _WHOLE = {"type": "string"}, {"type": "integer"}


def _record(**fields: Any) -> dict[str, Any]:
    return {"type": "object", "properties": fields, "required": list(fields), "additionalProperties": False}


_CALLS = (
    ("Look up the parcel with the number AB1234.", "track_parcel", _record(number=_TEXT)),
    ("Set a timer for 25 minutes.", "set_timer", _record(minutes=_WHOLE)),
    (
        "Turn the kitchen light off.",
        "switch_light",
        _record(room={"type": "string", "enum": ["kitchen", "hall"]}, on={"type": "boolean"}),
    ),
    (
        "Put milk, rice and soap on my shopping list.",
        "add_to_list",
        _record(items={"type": "array", "items": _TEXT, "minItems": 1}),
    ),
    (
        "Book a table for 4 at Luigi's in Turin.",
        "book_table",
        _record(guests=_WHOLE, place=_record(name=_TEXT, city=_TEXT)),
    ),
    ('Save print("a\\nb") to the file x.py.', "write_file", _record(path=_TEXT, content=_TEXT)),
)


def tool_calls() -> list[Probe]:
    """Each offers the right tool and one other."""
    tools = [
        {
            "type": "function",
            "function": {
                "name": name,
                "description": name.replace("_", " ").capitalize(),
                "parameters": schema,
            },
        }
        for _, name, schema in _CALLS
    ]
    return [
        Probe(prompt, 96, ability="tools", panel="tool", tools=(tools[n], tools[n - 1]), tool=name)
        for n, (prompt, name, _) in enumerate(_CALLS)
    ]
