"""Several streams that work through the wanted blobs.

Every node takes the pieces in the same order, so each asks for just what the one before it is receiving.
"""

from __future__ import annotations

import contextlib
import heapq
import os
import threading
from collections.abc import Sequence

from preheat.agent.blobs.arrival import ABSENT, Arrival
from preheat.agent.blobs.blob import CHUNK, release_pages
from preheat.agent.blobs.piece import Stopped, Supply

STREAMS = 8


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
        self._queue: list[tuple[int, int, int]] = []
        self._unfinished: set[Arrival] = set()
        self._streams = threading.Semaphore(STREAMS)

    def want(self, arrival: Arrival) -> None:
        with self._changed:
            if arrival.state == ABSENT and arrival in self._places and arrival not in self._unfinished:
                arrival.resume()
                self._unfinished.add(arrival)
                self.wanted.append(arrival)
                self.idle.clear()
                self._enqueue(arrival, 0)

    def start(self) -> None:
        # Streams end their pieces together, so the wire would be idle while they all wait for the disk.
        for _ in range(2 * STREAMS):
            threading.Thread(target=self._work, daemon=True).start()

    def save(self) -> None:
        for arrival in list(self._unfinished):
            arrival.save()

    def stop(self) -> None:
        self._supply.close()
        with self._changed:
            self._changed.notify_all()
        self.save()

    def _enqueue(self, arrival: Arrival, piece: int) -> None:
        with self._changed:
            place = self._places[arrival]
            heapq.heappush(self._queue, (place // self._abreast, piece, place))
            self._changed.notify()

    def _take(self) -> tuple[Arrival, int]:
        with self._changed:
            self._changed.wait_for(lambda: self._queue or self._supply.stopped.is_set())
            if self._supply.stopped.is_set():
                raise Stopped
            _, piece, place = heapq.heappop(self._queue)
            arrival = self._arrivals[place]
            if piece + 1 < arrival.pieces:
                self._enqueue(arrival, piece + 1)
            return arrival, piece

    def _work(self) -> None:
        buffer = memoryview(bytearray(CHUNK))
        try:
            while True:
                self._fetch_next(buffer)
        except Stopped:
            pass
        except Exception as error:
            self.error = self.error or error
            self.idle.set()

    def _fetch_next(self, buffer: memoryview) -> None:
        with contextlib.ExitStack() as stream:
            stream.enter_context(self._streams)
            arrival, piece = self._take()
            handle = arrival.open_to_write()
            try:
                self._supply.fill(arrival, piece, handle, buffer)
                stream.close()
                if arrival.finish_piece(handle, piece, buffer) and not self._supply.stopped.is_set():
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
