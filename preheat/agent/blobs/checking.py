"""Hashing files that are on the node already, but that no note vouches for."""

from __future__ import annotations

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, wait

from preheat.agent.blobs.arrival import ABSENT, HELD, UNCHECKED, Arrival
from preheat.agent.blobs.blob import uncache
from preheat.agent.blobs.workers import one_for_each_core
from preheat.agent.calls import Call, Failure

_LEAST_READERS = 8


def check(call: Call, arrivals: Sequence[Arrival], drop_pages: bool = False) -> list[Arrival]:
    """Returns those that turned out to be damaged."""
    unchecked = [arrival for arrival in arrivals if arrival.state == UNCHECKED]
    done = dict.fromkeys(unchecked, 0)

    def settle(arrival: Arrival) -> None:
        def advance(count: int) -> None:
            done[arrival] += count
            if call.cancelled.is_set():
                raise Failure("cancelled")

        arrival.become(HELD if arrival.blob.verify(advance) else ABSENT)
        if drop_pages:
            uncache(arrival.blob.path)

    total = sum(arrival.blob.size for arrival in unchecked)
    with ThreadPoolExecutor(one_for_each_core(_LEAST_READERS)) as pool:
        futures = [pool.submit(settle, arrival) for arrival in unchecked]
        while wait(futures, 0.5).not_done:
            call.emit({"text": "checking hashes", "done": sum(done.values()), "total": total})
    for future in futures:
        future.result()
    return [arrival for arrival in unchecked if arrival.state != HELD]
