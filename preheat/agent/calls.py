"""What an operation is: a function that the controller runs on a node, through `Node.remote`."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])

# Run when the connection ends, with whether the controller said goodbye.
on_disconnect: list[Callable[[bool], None]] = []
# Run each time the controller shows that it is still there.
on_heartbeat: list[Callable[[], None]] = []


class Failure(Exception):
    """An expected failure. `kind` lets the controller tell one from another."""

    def __init__(self, message: str, hint: str | None = None, kind: str = "failed") -> None:
        super().__init__(message)
        self.hint = hint
        self.kind = kind


class Call:
    """One running operation. Each has a thread of its own."""

    def __init__(self, emit: Callable[[Any], None], payload: bytes = b"") -> None:
        self.emit = emit
        self.payload = payload
        self.cancelled = threading.Event()


def operation(function: Function) -> Function:
    """Let the controller call `function(call, **arguments)`. Its annotations must survive JSON."""
    function.__dict__["is_operation"] = True
    return function
