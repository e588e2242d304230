"""Getting one span of a blob from the best source that has it."""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Callable, Sequence

from preheat.agent.blobs.arrival import Arrival
from preheat.agent.blobs.blob import Blob
from preheat.agent.blobs.sources import Body, Origin, Peer, Source
from preheat.agent.blobs.spans import Spans
from preheat.agent.blobs.streams import Streams
from preheat.agent.blobs.trouble import Lacking, NotYet, Throttled, Trouble
from preheat.agent.calls import Failure

_MISMATCHES = 2
_LONGEST_THROTTLE = 900.0
_LONGEST_PROBE_PAUSE = 30.0


class Stopped(Exception):
    pass


class Supply:
    """The sources of one run, best first, and what has been learnt about them."""

    def __init__(self, sources: Sequence[Source], warn: Callable[[str], None]) -> None:
        self.stopped = threading.Event()
        self.latest: Source | None = None
        self.before_uplink: Callable[[], None] = lambda: None
        self.streams = Streams()
        self.spans = Spans()
        self._sources = sources
        self._warn = warn
        self._lacking: dict[str, dict[Source, Trouble]] = {}
        self._suppliers: dict[str, set[Source]] = {}
        self._strikes: dict[tuple[str, Source], int] = {}
        self._throttled_since: float | None = None
        self._told_of_refusal = False

    def nearby(self, arrival: Arrival) -> Source | None:
        """The peer or NAS that will give this blob. None if it may have to come over the uplink."""
        best = self._best(arrival)
        if best is None or best.uplink:
            return None
        is_sure = (isinstance(best, Peer) and best.upstream) or best in self._suppliers.get(
            arrival.blob.digest, ()
        )
        return best if is_sure else None

    def fill(self, arrival: Arrival, span: tuple[int, int], handle: int, buffer: memoryview) -> None:
        failures = 0
        while (gap := arrival.gap(*span))[0] < gap[1]:
            source = self._choose(arrival)
            if source.uplink:
                self.before_uplink()
            self._pause(source.not_before - time.monotonic())
            began = time.monotonic()
            try:
                self._read(source, arrival, gap, handle, buffer)
            except NotYet:
                source.worked()
            except Lacking as trouble:
                self._note_lack(source, trouble, arrival)
            except Throttled as trouble:
                self._note_refusal(source)
                self._hold_off(source, trouble)
            except Trouble as trouble:
                if arrival.gap(*span)[0] != gap[0]:
                    failures = 0
                    continue
                self._note_refusal(source)
                if source.failed(trouble, began):
                    self._give_up(source, trouble, arrival.blob)
                elif source.usable:
                    failures += 1
                    self._pause(source.backoff(failures))

    def blame(self, arrival: Arrival) -> None:
        """The blob came with the wrong hash."""
        digest = arrival.blob.digest
        suppliers = self._suppliers.pop(digest, set())
        self._warn(f"{arrival.blob.name} came with the wrong hash; fetching it again")
        for source in suppliers:
            self._strikes[digest, source] = self._strikes.get((digest, source), 0) + 1
            if self._strikes[digest, source] >= _MISMATCHES:
                self._lacking.setdefault(digest, {})[source] = Lacking("its copy has the wrong hash")

    def forget(self, arrival: Arrival) -> None:
        self._lacking.pop(arrival.blob.digest, None)
        self._suppliers.pop(arrival.blob.digest, None)

    def close(self) -> None:
        self.stopped.set()
        for source in self._sources:
            source.close()

    def _note_lack(self, source: Source, trouble: Lacking, arrival: Arrival) -> None:
        source.worked()
        self._lacking.setdefault(arrival.blob.digest, {})[source] = trouble
        if isinstance(source, Origin) and not self._told_of_refusal and self._best(arrival):
            self._told_of_refusal = True
            refuses = f"{source.name}, or a proxy before it, refuses this node"
            self._warn(f"{refuses} ({trouble}); trying through the controller")

    def _note_refusal(self, source: Source) -> None:
        if source.uplink:
            self.streams.refused(time.monotonic())

    def _give_up(self, source: Source, trouble: Trouble, blob: Blob) -> None:
        if not isinstance(source, Origin):
            self._warn(f"giving up on {source.name} ({trouble})")
            return
        self._warn(f"giving up on {source.name} until it answers again ({trouble})")
        threading.Thread(target=self._probe, args=(source, blob), daemon=True).start()

    def _probe(self, origin: Origin, blob: Blob) -> None:
        """Beside the streams, so that a node with no way out loses no time to it."""
        pause = 0.5
        while not self.stopped.wait(pause):
            try:
                with origin.open(blob, 0, 1, verified=False) as body:
                    body.readinto(memoryview(bytearray(1)))
            except Trouble as trouble:
                pause = max(min(pause * 1.5, _LONGEST_PROBE_PAUSE), trouble.wait)
            else:
                origin.recovered()
                return

    def _best(self, arrival: Arrival) -> Source | None:
        lacking = self._lacking.get(arrival.blob.digest, {})
        return next((source for source in self._sources if source.usable and source not in lacking), None)

    def _choose(self, arrival: Arrival) -> Source:
        if best := self._best(arrival):
            return best
        lacking = self._lacking.get(arrival.blob.digest, {})
        troubles = {source: lacking.get(source) or source.trouble for source in self._sources}
        told = {s: t for s, t in troubles.items() if not (isinstance(s, Peer) and s in lacking)}
        reasons = "; ".join(f"{source.name}: {trouble}" for source, trouble in told.items())
        last = troubles[self._sources[-1]] if self._sources else None
        kind = "transient"
        if isinstance(last, Lacking) and self._sources[-1].uplink:
            kind = "denied" if last.status in (401, 403) else "lacking"
        raise Failure(f"cannot get {arrival.blob.name} ({reasons or 'no other node has it'})", kind=kind)

    def _read(
        self, source: Source, arrival: Arrival, gap: tuple[int, int], handle: int, buffer: memoryview
    ) -> None:
        blob, began = arrival.blob, time.monotonic()
        with contextlib.ExitStack() as stack:
            body = stack.enter_context(source.open(blob, *gap, verified=arrival.mismatches > 0))
            if source.uplink:
                self.spans.answered(time.monotonic() - began)
            if body.whole:
                if not arrival.unranged.acquire(blocking=False):
                    stack.close()
                    with arrival.unranged:
                        return
                stack.callback(arrival.unranged.release)
            self._suppliers.setdefault(blob.digest, set()).add(source)
            self._copy(source, body, arrival, (0, blob.size) if body.whole else gap, handle, buffer)

    def _copy(
        self,
        source: Source,
        body: Body,
        arrival: Arrival,
        span: tuple[int, int],
        handle: int,
        buffer: memoryview,
    ) -> None:
        offset, end = span
        while offset < end:
            if source.uplink:
                self.before_uplink()
            count = body.readinto(buffer[: end - offset])
            if self.stopped.is_set():
                raise Stopped
            if not count:
                raise Trouble("the download ended early")
            if not body.whole or arrival.readable(offset) < count:
                source.worked()
            if source.uplink:
                self.streams.received(count, time.monotonic())
            arrival.write(handle, offset, buffer[:count])
            offset += count
            self.latest, self._throttled_since = source, None
            if source.uplink and not isinstance(source, Origin) and isinstance(self._best(arrival), Origin):
                return

    def _hold_off(self, source: Source, trouble: Throttled) -> None:
        now = time.monotonic()
        self._throttled_since = self._throttled_since or now
        if now + trouble.wait - self._throttled_since > _LONGEST_THROTTLE:
            raise Failure(f"{trouble}, and asks for a wait of {trouble.wait:.0f} s", kind="throttled")
        if source.not_before < now:
            self._warn(f"{trouble}; waiting {trouble.wait:.0f} s")
        source.not_before = max(source.not_before, now + max(trouble.wait, 0.5))

    def _pause(self, seconds: float) -> None:
        if self.stopped.wait(max(seconds, 0)):
            raise Stopped
