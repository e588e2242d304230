"""How many streams use the uplink, and how much each asks for at a time."""

from __future__ import annotations

import collections
import math
from collections.abc import Sequence

from preheat.agent.blobs.arrival import PIECE
from preheat.agent.blobs.workers import MOST_STREAMS

STREAMS = 8
"""At first, and at least."""

_WINDOW_S = 0.25
_TRIAL_WINDOWS = 8
_CLEAR_GAIN, _LEAST_GAIN = 1.5, 1.06
_FIRST_REST_S, _LONGEST_REST_S, _REST_AFTER_REFUSAL_S = 4.0, 60.0, 300.0
_SLOWEST_STREAM = 128 << 10

_FIRST_SPAN, _LEAST_SPAN = 1 << 20, 256 << 10
_SPAN_S = 0.5
_SPAN_IN_LATENCIES = 8


class Streams:
    """Doubles their number on trial, and keeps it if the rate rises. The caller gives the time, in turn."""

    def __init__(self) -> None:
        self.count = STREAMS
        self._rates: collections.deque[float] = collections.deque(maxlen=_TRIAL_WINDOWS)
        """Of the latest windows at this count."""
        self._to_beat: float | None = None
        self._stream_rate: float | None = None
        self._latency = 0.0
        self._window_began, self._window_bytes = -math.inf, 0
        self._rest, self._resting_until = _FIRST_REST_S, -math.inf
        self._refused_at = -math.inf

    @property
    def span(self) -> int:
        """Long enough to hide the wait for an answer. Short, so that all streams are busy to the end."""
        if self._stream_rate is None:
            return _FIRST_SPAN
        wanted = self._stream_rate * max(_SPAN_S, _SPAN_IN_LATENCIES * self._latency)
        return min(max(1, int(wanted / _LEAST_SPAN)) * _LEAST_SPAN, PIECE)

    def answered(self, seconds: float) -> None:
        self._latency += (seconds - self._latency) / STREAMS

    def received(self, count: int, now: float) -> None:
        elapsed = now - self._window_began
        self._window_bytes += count
        if elapsed < _WINDOW_S:
            return
        # After a pause, such as for an image's layers, the window says nothing about the link.
        if elapsed < _TRIAL_WINDOWS * _WINDOW_S:
            self._rates.append(self._window_bytes / elapsed)
            self._stream_rate = _mean(self._rates) / self.count
            self._decide(now)
        self._window_began, self._window_bytes = now, 0

    def refused(self, now: float) -> None:
        """A request failed, perhaps because a server or a proxy limits connections."""
        if self.count > STREAMS and now - self._refused_at > _TRIAL_WINDOWS * _WINDOW_S:
            self._refused_at, self._resting_until = now, now + _REST_AFTER_REFUSAL_S
            self._change_to(self.count // 2)

    def _decide(self, now: float) -> None:
        rate, settled = _mean(self._rates), len(self._rates) == _TRIAL_WINDOWS
        if self._to_beat is not None:
            if self._rates[-1] >= _CLEAR_GAIN * self._to_beat:
                rate = self._rates[-1]
            elif not settled:
                return
            elif rate < _LEAST_GAIN * self._to_beat:
                self._resting_until, self._rest = now + self._rest, min(2 * self._rest, _LONGEST_REST_S)
                self._change_to(self.count // 2)
                return
            self._to_beat, self._rest = None, _FIRST_REST_S
        if settled and self.count > STREAMS and rate / self.count < _SLOWEST_STREAM / 2:
            self._change_to(self.count // 2)
        elif (
            self.count < MOST_STREAMS and now >= self._resting_until and rate / self.count >= _SLOWEST_STREAM
        ):
            self._change_to(2 * self.count, to_beat=rate)

    def _change_to(self, count: int, to_beat: float | None = None) -> None:
        self.count, self._to_beat = count, to_beat
        self._rates.clear()


def _mean(rates: Sequence[float]) -> float:
    return sum(rates) / len(rates)
