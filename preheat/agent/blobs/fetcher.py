"""Several streams that work through the wanted blobs.

Every node gives the blobs their turns in the same order, so each asks for just what the one before it is
receiving. Over the uplink, the streams share the first two turns.
"""

from __future__ import annotations

import collections
import heapq
import os
import threading
import time
from collections.abc import Sequence
from typing import NamedTuple

from preheat.agent.blobs.arrival import ABSENT, TURN, Arrival
from preheat.agent.blobs.blob import release_pages
from preheat.agent.blobs.piece import Stopped, Supply
from preheat.agent.blobs.workers import new_buffer, one_for_each_core, run_as_batch

STREAMS = 8
"""How many small files come over the uplink at once. Their time is all waiting for an answer."""
_SMALL = 1 << 20
_STREAMS_A_LAYER = 2
_LEAST_FINISHERS = 8
_SHORT_STEP = 1 << 20
"""For the uplink, whose streams may be many, and for hashing what they brought out of order."""


class _Request(NamedTuple):
    arrival: Arrival
    start: int
    end: int
    allowed: int | None
    """Over the uplink, how much its stream may ask for."""
    buffer: memoryview


class Fetcher:
    def __init__(self, arrivals: Sequence[Arrival], supply: Supply, abreast: int, uncache: bool) -> None:
        """`abreast` blobs are fetched side by side. One file's hash cannot use more than one core."""
        self.error: Exception | None = None
        self.idle = threading.Event()
        self.idle.set()
        self.wanted: list[Arrival] = []
        self._arrivals = arrivals
        self._places = {arrival: place for place, arrival in enumerate(arrivals)}
        self._supply = supply
        self._abreast, self._is_in_order = abreast, abreast == 1
        self._uncache = uncache
        self._changed = threading.Condition()
        self._queue: list[tuple[int, int, int, int]] = []
        """For each blob, its group, its next turn, its place and its next byte."""
        self._unfinished: set[Arrival] = set()
        self._finishers = one_for_each_core(least=_LEAST_FINISHERS)
        """How many threads may hash or sync, beside those that read."""
        self._streaming: collections.Counter[Arrival] = collections.Counter()
        self._buffers: list[memoryview] = []
        """Lent to streams, so that a thread that waits for the disk holds none."""
        self._streams = self._workers = self._spare = 0
        supply.streams.on_change = self._wake_one

    def want(self, arrival: Arrival) -> None:
        with self._changed:
            if arrival.state == ABSENT and arrival in self._places and arrival not in self._unfinished:
                arrival.resume()
                self._unfinished.add(arrival)
                self.wanted.append(arrival)
                self.idle.clear()
                self._enqueue(arrival, 0)

    def start(self) -> None:
        with self._changed:
            self._hire()

    def save(self) -> None:
        for arrival in list(self._unfinished):
            arrival.save()

    def stop(self) -> None:
        self._supply.close()
        with self._changed:
            self._changed.notify_all()
        self.save()

    def _enqueue(self, arrival: Arrival, offset: int) -> None:
        with self._changed:
            place = self._places[arrival]
            heapq.heappush(self._queue, (place // self._abreast, offset // TURN, place, offset))
            self._wake_one()

    def _wake_one(self) -> None:
        with self._changed:
            if self._has_room():
                self._changed.notify()

    def _hire(self) -> None:
        self._workers += 1
        self._spare += 1
        threading.Thread(target=self._work, daemon=True).start()

    def _has_room(self) -> bool:
        if not self._queue:
            return False
        arrival = self._arrivals[self._queue[0][2]]
        if (source := self._supply.nearby(arrival)) is None:
            least = STREAMS if arrival.blob.size <= _SMALL else 0
            return self._streams < max(self._supply.streams.count, least)
        if self._is_in_order:
            # Docker asks for layers in any order, and one that has to wait must not hold every stream.
            return self._streaming[arrival] < _STREAMS_A_LAYER
        return self._streams < source.streams

    def _pop(self) -> tuple[int, int, int, int]:
        """A peer follows at least two turns. With one stream each, they have no gap to hold it up."""
        first = heapq.heappop(self._queue)
        if self._queue and not self._is_in_order:
            arrival, other = self._arrivals[first[2]], self._arrivals[self._queue[0][2]]
            if self._streaming[other] < self._streaming[arrival] and not self._supply.nearby(arrival):
                return heapq.heapreplace(self._queue, first)
        return first

    def _take(self) -> _Request:
        with self._changed:
            self._changed.wait_for(lambda: self._has_room() or self._supply.stopped.is_set())
            if self._supply.stopped.is_set():
                raise Stopped
            _, turn, place, start = self._pop()
            arrival = self._arrivals[place]
            is_whole = arrival.blob.is_in_git or arrival.blob.size <= _SMALL or self._supply.nearby(arrival)
            allowed = None if is_whole else self._supply.spans.take()
            length = arrival.readable(start) + (allowed or TURN)
            end = min((turn + 1) * TURN, start + length, arrival.blob.size)
            self._streaming[arrival] += 1
            self._streams += 1
            self._spare -= 1
            if end < arrival.blob.size:
                self._enqueue(arrival, end)
            else:
                self._wake_one()
            # A spare one keeps the wire busy while others hash, or wait for the disk.
            if not self._spare and self._workers < self._streams + self._finishers:
                self._hire()
            buffer = self._buffers.pop() if self._buffers else new_buffer()
            return _Request(arrival, start, end, allowed, buffer)

    def _work(self) -> None:
        run_as_batch()
        scratch = new_buffer()[:_SHORT_STEP]
        try:
            while True:
                self._fetch(self._take(), scratch)
                with self._changed:
                    self._spare += 1
        except Stopped:
            pass
        except Exception as error:
            self.error = self.error or error
            self.idle.set()

    def _fetch(self, request: _Request, scratch: memoryview) -> None:
        arrival, start, end, allowed, buffer = request
        handle = arrival.open_to_write()
        try:
            began, lacking = time.monotonic(), end - arrival.gap(start, end)[0]
            self._supply.fill(arrival, (start, end), handle, buffer[:_SHORT_STEP] if allowed else buffer)
            if allowed:
                self._supply.spans.finished(allowed, lacking, time.monotonic() - began)
            with self._changed:
                self._streaming[arrival] -= 1
                self._streams -= 1
                self._buffers.append(buffer)
                self._wake_one()
            if arrival.finish(handle, end - start, scratch) and not self._supply.stopped.is_set():
                self._publish(arrival, handle)
        except OSError as error:
            error.filename = error.filename or arrival.blob.partial
            raise
        finally:
            os.close(handle)

    def _publish(self, arrival: Arrival, handle: int) -> None:
        if not arrival.publish(handle):
            self._supply.blame(arrival)
            self._enqueue(arrival, 0)
            return
        self._supply.forget(arrival)
        if self._uncache:
            release_pages(handle)
        with self._changed:
            self._unfinished.discard(arrival)
            if not self._unfinished:
                self.idle.set()
