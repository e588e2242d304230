"""How much each stream on the uplink asks for at a time."""

from __future__ import annotations

import threading

from preheat.agent.blobs.arrival import PIECE

_PAGE, _LEAST = 1 << 16, 256 << 10
_SHORTEST_S, _LONGEST_S = 0.5, 4.0
_LATENCIES, _GROWTH = 8, 4


class Spans:
    """A span should last long enough to hide the wait for its answer, and no longer.

    The next node gets only what lies before the first gap, so it lags by about that time. TCP shares a full
    link unevenly, and a new connection may get a tenth of what an old one does. So each span is fitted to
    the connection that will carry it: as in `Web`, that is the one that finished last.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._lengths: list[int] = []
        """One for each idle connection."""
        self._latency = 0.0

    def take(self) -> int:
        with self._lock:
            return self._lengths.pop() if self._lengths else _LEAST

    def answered(self, seconds: float) -> None:
        with self._lock:
            self._latency += (seconds - self._latency) / _LATENCIES

    def finished(self, allowed: int, length: int, seconds: float) -> None:
        """Of the bytes that `take` had `allowed`, the stream needed `length`."""
        with self._lock:
            wanted_s = min(max(_SHORTEST_S, _LATENCIES * self._latency), _LONGEST_S)
            fitting = int(length * min(wanted_s / max(seconds, 1e-6), _GROWTH))
            if seconds <= wanted_s:
                # One that a file's end cut short was quick for that reason.
                fitting = max(fitting, allowed)
            self._lengths.append(min(max(fitting // _PAGE * _PAGE, _LEAST), PIECE))
