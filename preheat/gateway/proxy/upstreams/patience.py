"""A timeout for judging others, which a burst of requests in this process does not use up."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import AsyncIterator

_STEPS = 20


@contextlib.asynccontextmanager
async def patience(seconds: float) -> AsyncIterator[None]:
    """It runs out in steps, and a turn of the loop takes at most one, however long it lasts."""

    async def run_out() -> None:
        for _ in range(_STEPS):
            await asyncio.sleep(seconds / _STEPS)
        timeout.reschedule(0)

    async with asyncio.timeout(None) as timeout:
        counting = asyncio.create_task(run_out())
        try:
            yield
        finally:
            counting.cancel()
