"""What runs a proxy: a container or a process."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

LABEL = "preheat.gateway"


@dataclass(frozen=True)
class Program:
    arguments: Sequence[str]
    """Python's."""
    image: str | None
    files: Sequence[str]
    """What it reads outside the gateway's folder."""


class Runner(Protocol):
    def start(self, program: Program) -> None: ...

    def has_exited(self) -> bool: ...

    def log(self, lines: int) -> str: ...

    def stay_down(self) -> None:
        """Once it exits, it is not started again."""

    def kill(self) -> None: ...

    def remove(self) -> None: ...
