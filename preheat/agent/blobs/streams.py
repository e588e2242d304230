"""How many streams use the uplink, and how much each asks for at a time."""

from __future__ import annotations

import collections
import math
from collections.abc import Sequence

from preheat.agent.blobs.arrival import PIECE
from preheat.agent.blobs.workers import MOST_STREAMS

LEAST_STREAMS = 2
"""On a full link, one of many streams may starve for seconds, and the chain waits at its gap."""

_WINDOW_S = 0.25
_TRIAL_WINDOWS = 8
_CLEAR_GAIN, _LEAST_GAIN = 1.5, 1.06
_FIRST_REST_S, _LONGEST_REST_S, _REST_AFTER_REFUSAL_S = 4.0, 60.0, 300.0
_SLOWEST_STREAM = 256 << 10

_PAGE, _LEAST_SPAN = 1 << 16, 256 << 10
_SPAN_S, _LONGEST_SPAN_S = 0.5, 4.0
_SPAN_IN_LATENCIES, _SPAN_GROWTH = 8, 4


class Streams:
    """Doubles their number on trial, and keeps it if the rate rises. The caller gives the time, in turn."""

    def __init__(self) -> None:
        self.count = LEAST_STREAMS
        self.span = _LEAST_SPAN
        self._rates: collections.deque[float] = collections.deque(maxlen=_TRIAL_WINDOWS)
        """Of the latest windows at this count."""
        self._to_beat: float | None = None
        self._was_paused = False
        self._stream_rate = 0.0
        self._latency = 0.0
        self._window_began: float | None = None
        self._window_bytes = 0
        self._rest, self._resting_until = _FIRST_REST_S, -math.inf
        self._refused_at = -math.inf

    def answered(self, seconds: float) -> None:
        self._latency += (seconds - self._latency) / _SPAN_IN_LATENCIES

    def finished(self, length: int, seconds: float) -> None:
        """A span should last long enough to hide the wait for its answer, and no longer.

        The next node gets only what lies before the first gap, so it lags by about that time.
        """
        wanted_s = min(max(_SPAN_S, _SPAN_IN_LATENCIES * self._latency), _LONGEST_SPAN_S)
        fitting = int(length * min(wanted_s / max(seconds, 1e-6), _SPAN_GROWTH))
        if self._stream_rate:
            # TCP shares a full link unevenly, and the stream that takes the next span may be the slowest.
            fitting = min(fitting, int(self._stream_rate * wanted_s))
        # One that a file's end cut short was quick for that reason.
        if fitting > self.span or seconds > wanted_s:
            self.span = min(max(fitting // _PAGE * _PAGE, _LEAST_SPAN), PIECE)

    def received(self, count: int, now: float) -> None:
        if self._window_began is None:
            self._window_began = now
            return
        elapsed = now - self._window_began
        self._window_bytes += count
        if elapsed < _WINDOW_S:
            return
        # A pause, as for an image's layers, says nothing of the link. Nor do the full buffers after it.
        is_paused = elapsed >= _TRIAL_WINDOWS * _WINDOW_S
        if not (is_paused or self._was_paused):
            self._rates.append(self._window_bytes / elapsed)
            self._stream_rate = _mean(self._rates) / self.count
            self._decide(now)
        self._window_began, self._window_bytes, self._was_paused = now, 0, is_paused

    def refused(self, now: float) -> None:
        """A request failed, perhaps because a server or a proxy limits connections."""
        if self.count > LEAST_STREAMS and now - self._refused_at > _TRIAL_WINDOWS * _WINDOW_S:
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
        if settled and self.count > LEAST_STREAMS and rate / self.count < _SLOWEST_STREAM / 2:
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
