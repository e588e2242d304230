"""How a node is reached: anything that can run a command and carry its input and output."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Protocol

from preheat.errors import NodeUnreachable


class ConnectionLost(NodeUnreachable):
    """The link failed in a way that trying again can cure."""


class Stream(Protocol):
    """A running command. Its methods raise OSError once it is gone."""

    def send(self, data: bytes | memoryview) -> None: ...

    def receive(self) -> bytes:
        """Some of its output, or nothing at the end of it."""

    def complaint(self) -> str:
        """The end of what it wrote to stderr."""

    def close(self) -> None: ...


class Transport(Protocol):
    python: str
    received: int
    """Bytes so far, on all the streams that share a connection."""

    def open(self, argv: Sequence[str]) -> Stream: ...

    def close(self) -> None:
        """End every stream, and any that is being opened."""
