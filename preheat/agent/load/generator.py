"""The load generator. It runs in forked processes, so that nothing else in the agent delays a timestamp."""

from __future__ import annotations

import contextlib
import itertools
import math
import os
import signal
import uuid
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection, Pipe, wait
from typing import Any, cast

from preheat.agent.calls import Call, Failure, operation
from preheat.agent.load.completion import Completion
from preheat.agent.load.percentiles import Measured, spread_ms
from preheat.agent.load.prompts import Prompts
from preheat.agent.load.text_prompts import TextPrompts
from preheat.agent.load.web import exchange
from preheat.agent.load.web_client import Target
from preheat.agent.load.worker import Tally, Worker, most_streams

_STREAMS_A_PROCESS = 128
_ERRORS_KEPT = 5


@operation
def run(
    call: Call,
    url: str,
    key: str | None,
    dialect: dict[str, Any],
    shape: dict[str, Any],
    timeout: float,
    time_limit: float | None = None,
    corpus: dict[str, list[str]] | None = None,
) -> Measured:
    """Keep `concurrency` requests in flight until all have ended. Events are counts of finished requests."""
    target = Target(url, key)
    salt = uuid.uuid4().hex if shape["fresh"] else ""
    prompts = TextPrompts(dialect, shape, salt, corpus) if corpus else Prompts(dialect, shape, salt)
    if shape["prefix_len"]:
        exchange(call, target, target.request(dialect["path"], prompts.body(-1, 1)), Completion(timeout))
    streams = min(shape["concurrency"], shape["requests"])
    count = _process_count(streams)

    def work(index: int) -> Callable[[Connection], None]:
        def share(pipe: Connection) -> None:
            numbers = [number for number in range(shape["requests"]) if number % streams % count == index]
            requests = [target.request(dialect["path"], prompts.body(number)) for number in numbers]
            Worker(pipe, target, timeout, time_limit).run(len(range(index, streams, count)), requests)

        return share

    with contextlib.ExitStack() as stack:
        pipes = [stack.enter_context(_forked(work(index))) for index in range(count)]
        _gather(call, pipes)
        for pipe in pipes:
            pipe.send("go")
        return _merged(_gather(call, pipes))


def _process_count(streams: int) -> int:
    """Most cores are left to the engine. A low limit on open files takes more processes."""
    for_speed = min(streams // _STREAMS_A_PROCESS, (os.cpu_count() or 1) // 4, 16)
    return max(for_speed, math.ceil(streams / most_streams()))


@contextlib.contextmanager
def _forked(work: Callable[[Connection], None]) -> Iterator[Connection]:
    ours, theirs = Pipe()
    with warnings.catch_warnings():
        # The child takes no lock that another of the agent's threads could hold.
        warnings.simplefilter("ignore", DeprecationWarning)
        pid = os.fork()
    if not pid:
        try:
            _close_all_but(theirs.fileno())
            work(theirs)
        except Exception as error:
            theirs.send(Failure(f"the load generator failed: {error!r}"))
        finally:
            os._exit(0)
    theirs.close()
    try:
        yield ours
    finally:
        ours.close()
        os.kill(pid, signal.SIGKILL)
        os.waitpid(pid, 0)


def _close_all_but(kept: int) -> None:
    """A copy of the agent's connection, or of its locks, must not outlive the agent."""
    for number in map(int, os.listdir("/dev/fd")):
        if number > 2 and number != kept:
            with contextlib.suppress(OSError):
                os.close(number)


def _gather(call: Call, pipes: list[Connection]) -> list[Any]:
    """Each worker's next message that is not a count."""
    messages: dict[Connection, Any] = {}
    finished: dict[Connection, int] = {}
    while waiting := [pipe for pipe in pipes if pipe not in messages]:
        if call.cancelled.is_set():
            raise Failure("the load was cancelled")
        for pipe in cast("list[Connection]", wait(waiting, 0.2)):
            try:
                message = pipe.recv()
            except (EOFError, OSError):
                raise Failure("the load generator was killed", "See whether memory ran out.") from None
            if isinstance(message, Failure):
                raise message
            if isinstance(message, int):
                finished[pipe] = message
                if pipe is waiting[0]:
                    call.emit(sum(finished.values()))
            else:
                messages[pipe] = message
    return list(messages.values())


def _merged(tallies: list[Tally]) -> Measured:
    errors = sum((tally.errors for tally in tallies), Counter[str]())
    return {
        "samples": [sample for tally in tallies for sample in tally.samples],
        "itl_ms": spread_ms(itertools.chain.from_iterable(tally.gaps for tally in tallies)),
        "failed": sum(errors.values()),
        "errors": dict(errors.most_common(_ERRORS_KEPT)),
        "timed_out": any(tally.timed_out for tally in tallies),
        "uncounted": any(tally.uncounted for tally in tallies),
        "seconds": max(tally.seconds for tally in tallies),
        "client": {
            "processes": len(tallies),
            "cpu_s": round(sum(tally.cpu_seconds for tally in tallies), 3),
            "cpu_share": round(max(tally.cpu_seconds / tally.seconds for tally in tallies), 3),
            "lag_ms": round(max(tally.lag for tally in tallies) * 1000, 2),
        },
    }
