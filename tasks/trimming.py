"""A flow's arguments without the spaces and blank entries that come with typing and pasting."""

from __future__ import annotations

from inspect import BoundArguments, Parameter
from typing import Any

# A program may mean a value that ends in a space.
_VALUES = ("set", "env", "tries")


def trimmed(given: BoundArguments, *, from_a_form: bool) -> dict[str, Any]:
    """A text that is left blank takes its default. An empty list may mean "none", so it stays."""
    arguments = {}
    for name, value in given.arguments.items():
        default = given.signature.parameters[name].default
        clean = value if name in _VALUES and not from_a_form else _trim(value)
        arguments[name] = default if clean == "" and default is not Parameter.empty else clean
    return arguments


def _trim(value: Any) -> Any:
    if isinstance(value, list):
        return [each for each in map(_trim, value) if each != ""]
    return value.strip() if isinstance(value, str) else value
