"""How many streams use the uplink."""

from __future__ import annotations

import collections
import math
import threading
from collections.abc import Callable

from preheat.agent.blobs.workers import MOST_STREAMS

LEAST_STREAMS = 2
"""One leaves the link idle between its requests. Of many, one may starve and hold up the chain."""

_WINDOW_S, _WINDOW_BYTES = 0.25, 1 << 20
"""A window lasts until it has both. With less, one burst would pass for a faster link."""
_TRIAL_WINDOWS = 8
_PAUSE_S = 10.0
"""A shorter silence may be a server that is slow to answer, which more streams would hide."""
_REFUSALS_APART_S = 2.0
_CLEAR_GAIN, _LEAST_GAIN = 1.5, 1.06
_FIRST_REST_S, _LONGEST_REST_S, _REST_AFTER_REFUSAL_S = 10.0, 60.0, 300.0
_COLLAPSE = 4


class Streams:
    """Doubles their number on trial, and keeps it if the rate rises. The caller gives the time."""

    def __init__(self) -> None:
        self.count = LEAST_STREAMS
        self.on_change: Callable[[], None] = lambda: None
        self._lock = threading.Lock()
        self._windows: collections.deque[tuple[int, float]] = collections.deque(maxlen=_TRIAL_WINDOWS)
        """The bytes and seconds of the latest ones at this count."""
        self._to_beat: float | None = None
        self._proven_rate = 0.0
        """What each stream gave when a trial was last won."""
        self._was_paused = False
        self._window_began, self._window_bytes = 0.0, 0
        self._received_at = self._refused_at = -math.inf
        self._rest, self._resting_until = _FIRST_REST_S, -math.inf

    def received(self, count: int, now: float) -> None:
        with self._lock:
            silence, self._received_at = now - self._received_at, now
            # A pause, as for an image's layers, says nothing of the link. Nor does the window after it.
            if silence >= _PAUSE_S:
                self._window_began, self._window_bytes, self._was_paused = now, 0, True
                return
            elapsed = now - self._window_began
            self._window_bytes += count
            if elapsed < _WINDOW_S or self._window_bytes < _WINDOW_BYTES:
                return
            if not self._was_paused:
                self._windows.append((self._window_bytes, elapsed))
                self._decide(now)
            self._window_began, self._window_bytes, self._was_paused = now, 0, False

    def refused(self, now: float) -> None:
        """A request failed, perhaps because a server or a proxy limits connections."""
        with self._lock:
            if self.count > LEAST_STREAMS and now - self._refused_at > _REFUSALS_APART_S:
                self._refused_at, self._resting_until = now, now + _REST_AFTER_REFUSAL_S
                self._change_to(self.count // 2)

    def _decide(self, now: float) -> None:
        sizes, times = zip(*self._windows)
        rate, latest = sum(sizes) / sum(times), sizes[-1] / times[-1]
        settled = len(sizes) == _TRIAL_WINDOWS
        if self._to_beat is not None:
            if latest >= _CLEAR_GAIN * self._to_beat:
                rate = latest
            elif not settled:
                return
            elif rate < _LEAST_GAIN * self._to_beat:
                self._resting_until, self._rest = now + self._rest, min(2 * self._rest, _LONGEST_REST_S)
                self._change_to(self.count // 2)
                return
            self._to_beat, self._rest, self._proven_rate = None, _FIRST_REST_S, rate / self.count
        if settled and self.count > LEAST_STREAMS and rate / self.count < self._proven_rate / _COLLAPSE:
            self._change_to(self.count // 2)
        elif self.count < MOST_STREAMS and now >= self._resting_until:
            self._change_to(2 * self.count, to_beat=rate)

    def _change_to(self, count: int, to_beat: float | None = None) -> None:
        self.count, self._to_beat = count, to_beat
        self._windows.clear()
        self.on_change()
