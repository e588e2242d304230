"""Asking nodes again and again, where one that is slow or away must hold up no other."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable
from concurrent.futures import Future, wait
from typing import Generic, TypeVar

from preheat.errors import NodeUnreachable, PreheatError
from preheat.nodes.fleet import in_background

Reading = TypeVar("Reading")


class Readings(Generic[Reading]):
    """Each node has at most one question open, so a tool that hangs is never run twice at once."""

    def __init__(self, read: Callable[[str], Reading], who: str) -> None:
        self._read, self._who = read, who
        self._open: dict[str, Future[Reading]] = {}
        self._failed: dict[str, PreheatError] = {}
        self._late: set[str] = set()

    def ask(self, nodes: Iterable[str]) -> None:
        for name in (name for name in nodes if name not in self._open):
            self._open[name] = self._begin(name)

    def collect(self, patience_s: float, silent: Collection[str] = ()) -> dict[str, Reading | PreheatError]:
        """A node that was late, or is known to be `silent`, is not waited for again until it has answered."""
        self._late.update(silent)
        wait([future for name, future in self._open.items() if name not in self._late], patience_s)
        return {name: self._outcome(name) for name in list(self._open)}

    def _begin(self, name: str) -> Future[Reading]:
        return in_background(lambda: self._read(name))

    def _outcome(self, name: str) -> Reading | PreheatError:
        if not self._open[name].done():
            self._late.add(name)
            return self._failed.get(name) or NodeUnreachable(f"{self._who} did not answer in time", node=name)
        try:
            reading = self._open.pop(name).result()
        except PreheatError as error:
            self._failed[name] = error
            return error
        self._late.discard(name)
        self._failed.pop(name, None)
        return reading
