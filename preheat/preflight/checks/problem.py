"""What a check finds."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace

from preheat.errors import PreheatError


@dataclass(frozen=True)
class Problem:
    node: str | None
    message: str
    hint: str | None = None
    warning: bool = False
    """A warning does not stop a deploy."""

    @classmethod
    def of(cls, error: PreheatError, node: str | None = None) -> Problem:
        return cls(error.node or node, error.message, error.hint)

    def __str__(self) -> str:
        return f"{self.node}: {self.message}" if self.node else self.message


def merged(problems: Iterable[Problem]) -> list[Problem]:
    """For people to read: what several nodes have in common is said once, under all their names."""
    nodes: dict[Problem, dict[str | None, None]] = {}
    for problem in problems:
        nodes.setdefault(replace(problem, node=None), {})[problem.node] = None
    return [replace(each, node=", ".join(filter(None, names)) or None) for each, names in nodes.items()]
