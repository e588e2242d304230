"""Several streams that work through the wanted blobs.

Every node gives the blobs their turns in the same order, so each asks for just what the one before it is
receiving. Over the uplink, several streams share a turn.
"""

from __future__ import annotations

import collections
import heapq
import os
import threading
from collections.abc import Sequence

from preheat.agent.blobs.arrival import ABSENT, TURN, Arrival
from preheat.agent.blobs.blob import release_pages
from preheat.agent.blobs.piece import Stopped, Supply
from preheat.agent.blobs.workers import new_buffer, one_for_each_core, run_as_batch

STREAMS = 8
"""The fewest threads that may hash or sync, beside those that read."""
_STREAMS_A_LAYER = 2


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
        self._abreast = abreast
        self._uncache = uncache
        self._changed = threading.Condition()
        self._queue: list[tuple[int, int, int, int]] = []
        """For each blob, its group, its next turn, its place and its next byte."""
        self._unfinished: set[Arrival] = set()
        self._finishers = one_for_each_core(least=STREAMS)
        self._streaming: collections.Counter[Arrival] = collections.Counter()
        self._streams = self._workers = self._spare = 0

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
            return self._streams < self._supply.streams.count
        if self._abreast == 1:
            # Docker asks for layers in any order, and one that has to wait must not hold every stream.
            return self._streaming[arrival] < _STREAMS_A_LAYER
        return self._streams < source.streams

    def _take(self) -> tuple[Arrival, tuple[int, int]]:
        with self._changed:
            self._changed.wait_for(lambda: self._has_room() or self._supply.stopped.is_set())
            if self._supply.stopped.is_set():
                raise Stopped
            _, turn, place, start = heapq.heappop(self._queue)
            arrival = self._arrivals[place]
            is_shared = not (arrival.blob.is_in_git or self._supply.nearby(arrival))
            length = self._supply.streams.span if is_shared else TURN
            end = min((turn + 1) * TURN, start + arrival.readable(start) + length, arrival.blob.size)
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
            return arrival, (start, end)

    def _work(self) -> None:
        run_as_batch()
        buffer = new_buffer()
        try:
            while True:
                self._fetch(*self._take(), buffer)
                with self._changed:
                    self._spare += 1
        except Stopped:
            pass
        except Exception as error:
            self.error = self.error or error
            self.idle.set()

    def _fetch(self, arrival: Arrival, span: tuple[int, int], buffer: memoryview) -> None:
        handle = arrival.open_to_write()
        try:
            self._supply.fill(arrival, span, handle, buffer)
            with self._changed:
                self._streaming[arrival] -= 1
                self._streams -= 1
                self._wake_one()
            if arrival.finish(handle, span[1] - span[0], buffer) and not self._supply.stopped.is_set():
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
