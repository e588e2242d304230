"""How long to leave a service that keeps failing."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Self

from preheat.nodes.node import Node
from preheat.upkeep.memory import Memory

_FIRST_WAIT_S = 60
_LONGEST_WAIT_S = 3600
_STEADY_S = 1800


class Backoff(Memory):
    file = "supervision.json"

    release: str | None = None
    attempts: int = 0
    last_at: float = 0

    def about(self, release: str | None) -> Self:
        """A new release starts with a clean record."""
        return self if release == self.release else type(self)(release=release)

    def seconds_left(self, now: float) -> float:
        """The first heal is at once. Each later one waits twice as long as the one before."""
        return max(0, self.next_at(now) - now) if self.attempts else 0

    def next_at(self, now: float) -> float:
        """After an attempt. One that another controller's clock put in the future counts from `now`."""
        wait: float = min(_FIRST_WAIT_S * 2 ** min(self.attempts - 1, 10), _LONGEST_WAIT_S)
        return min(self.last_at, now) + wait

    def attempted(self, now: float) -> Self:
        return self.model_copy(update={"attempts": self.attempts + 1, "last_at": now})

    def is_forgiven(self, now: float) -> bool:
        """For a service that is found healthy."""
        return self.attempts > 0 and now - self.last_at >= _STEADY_S

    @classmethod
    def forgive(cls, nodes: Sequence[Node], service: str, now: float) -> None:
        if cls.read(nodes, service).is_forgiven(now):
            cls().write(nodes, service)
