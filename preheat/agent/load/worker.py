"""One process of the load generator: a share of the streams, on one event loop."""

from __future__ import annotations

import asyncio
import contextlib
import gc
import os
import resource
import time
from array import array
from collections import Counter, deque
from multiprocessing.connection import Connection

from preheat.agent.load.completion import Completion
from preheat.agent.load.web_client import Client, Target

_TICK = 0.02
_PROGRESS_EVERY = 5.0
# More connections at once would overflow a server's backlog, and each dropped one costs a second.
_DIALS_AT_ONCE = 64
_SPARE_FILES = 64


class Tally:
    """What a load saw. A sample is a good request's TTFT, whole time, input tokens and output tokens."""

    def __init__(self) -> None:
        self.samples: list[tuple[float, float, int, int]] = []
        self.gaps = array("d")
        self.errors: Counter[str] = Counter()
        self.timed_out = False
        self.uncounted = False
        self.seconds = self.cpu_seconds = self.lag = 0.0

    @property
    def finished(self) -> int:
        return len(self.samples) + sum(self.errors.values())

    def add(self, reply: Completion) -> None:
        reply.conclude()
        if reply.error:
            self.errors[reply.error] += 1
            self.timed_out |= reply.timed_out
            return
        self.samples.append(
            (reply.first - reply.sent, reply.last - reply.sent, reply.input_tokens, reply.output_tokens)
        )
        self.gaps.extend(reply.gaps)
        self.uncounted |= reply.is_stream and not reply.counted


class Worker:
    """Says "ready", waits for a word, then sends counts as it goes and a Tally at the end."""

    def __init__(self, pipe: Connection, target: Target, timeout: float, time_limit: float | None) -> None:
        self._pipe, self._target, self._timeout = pipe, target, timeout
        self._time_limit = float("inf") if time_limit is None else time_limit
        self._tally = Tally()
        self._ticks = 0
        self._lateness = 0.0

    def run(self, streams: int, requests: list[bytes]) -> None:
        # A collection would stop every stream's clock at once, and this process is short-lived.
        gc.disable()
        _allow_files(streams + _SPARE_FILES)
        asyncio.run(self._run(streams, deque(requests)))
        self._pipe.send(self._tally)

    async def _run(self, streams: int, requests: deque[bytes]) -> None:
        clients = [Client(self._target) for _ in range(streams)]
        await self._connect(clients)
        self._pipe.send("ready")
        self._pipe.recv()
        # The pipe next becomes readable when the agent has gone.
        asyncio.get_running_loop().add_reader(self._pipe.fileno(), os._exit, 0)
        began, cpu = time.perf_counter(), time.process_time()
        watch = asyncio.ensure_future(self._watch())
        await asyncio.gather(*(self._stream(client, requests, began) for client in clients))
        watch.cancel()
        self._tally.seconds, self._tally.cpu_seconds = time.perf_counter() - began, time.process_time() - cpu
        self._tally.lag = self._lateness / max(self._ticks, 1)

    async def _connect(self, clients: list[Client]) -> None:
        for start in range(0, len(clients), _DIALS_AT_ONCE):
            dials = [client.connect(10) for client in clients[start : start + _DIALS_AT_ONCE]]
            if any(
                isinstance(one, Exception) for one in await asyncio.gather(*dials, return_exceptions=True)
            ):
                return

    async def _stream(self, client: Client, requests: deque[bytes], began: float) -> None:
        while requests:
            reply = Completion(self._timeout)
            await client.send(requests.popleft(), reply)
            self._tally.add(reply)
            # A hung engine would otherwise cost one timeout for every request left.
            if reply.timed_out or time.perf_counter() - began > self._time_limit:
                break
        client.close()

    async def _watch(self) -> None:
        """A timer that fires late shows how late tokens are stamped."""
        reported = time.perf_counter()
        while True:
            due = time.perf_counter() + _TICK
            await asyncio.sleep(_TICK)
            self._ticks += 1
            self._lateness += max(time.perf_counter() - due, 0)
            if due - reported > _PROGRESS_EVERY:
                reported = due
                self._pipe.send(self._tally.finished)


def _allow_files(count: int) -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < count:
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (count if hard < 0 else min(count, hard), hard))


def most_streams() -> int:
    """How many streams one process may open."""
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    return max(hard - _SPARE_FILES, 1) if hard >= 0 else 1 << 20
