"""The requests that wait for a model."""

from __future__ import annotations

import asyncio
import contextlib
from collections import Counter
from collections.abc import Callable

from ..formats import Held
from ..refusals import Refusal


class Waiting:
    def __init__(self) -> None:
        self._held: dict[int, tuple[str, asyncio.Event]] = {}

    def __len__(self) -> int:
        return len(self._held)

    def by_model(self) -> tuple[Held, ...]:
        return tuple(Held(*each) for each in sorted(Counter(name for name, _ in self._held.values()).items()))

    async def wait(self, ticket: int, name: str, seconds: float, limit: int) -> None:
        """Until it is woken, or for that long. A lower ticket is woken earlier."""
        if len(self._held) >= limit:
            message = f"The model `{name}` is not ready, and the gateway already holds {limit} requests."
            raise Refusal(429, "too_many_held", f"{message} Try again shortly.")
        woken = asyncio.Event()
        self._held[ticket] = name, woken
        try:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    await woken.wait()
        finally:
            del self._held[ticket]

    def wake(self, has_answer: Callable[[str], bool]) -> None:
        answered = set(filter(has_answer, {name for name, _ in self._held.values()}))
        for ticket in sorted(self._held) if answered else ():
            name, woken = self._held[ticket]
            if name in answered:
                woken.set()
