"""How messages share one stream, at the agent's end and at the controller's.

Each call has a lane. Lanes take turns to send a piece, and the other end says how much it has received.
Only about a second's worth is ever on its way, so the buffers of a slow link hold nothing up for long.
"""

from __future__ import annotations

import collections
import struct
import threading
import time
import zlib
from collections.abc import Callable, Iterator

# A mark, the flags, the lane, the piece's size, and how many bytes the sender has received in all.
_HEADER = struct.Struct(">cBQIQ")
_MARK = b"\xf7"
_FIRST, _LAST, _PAYLOAD, _PACKED_TEXT, _PACKED_PAYLOAD = 1, 2, 4, 8, 16
_WORTH_PACKING = 2048

_LEAST_WINDOW = 1 << 15
_WINDOW_S = 1.0
_PIECES_IN_WINDOW = 8
_LARGEST_PIECE = 1 << 20
_RECEIPT_EVERY_S = 0.2
_COPIED = 30_000


class Outgoing:
    """A message: some text, and perhaps a payload."""

    def __init__(self, text: bytes, payload: bytes) -> None:
        self._last = _LAST
        if _is_large_json(text):
            text, self._last = zlib.compress(text, 1), self._last | _PACKED_TEXT
        if _is_large_json(payload):
            payload, self._last = zlib.compress(payload, 1), self._last | _PACKED_PAYLOAD
        self._text, self._payload = memoryview(text), memoryview(payload)
        self._flags = _FIRST
        self.ends_at: int | None = None
        """Its end's place in the stream, once all of it has been sent."""

    def cut(self, size: int) -> tuple[int, memoryview]:
        flags, self._flags = self._flags, 0
        if self._text:
            piece, self._text = self._text[:size], self._text[size:]
        else:
            piece, self._payload = self._payload[:size], self._payload[size:]
            flags |= _PAYLOAD
        return flags | (0 if self._text or self._payload else self._last), piece


def _is_large_json(data: bytes) -> bool:
    """A record describes every rank and goes to every node, so records grow as the square of the nodes."""
    return len(data) >= _WORTH_PACKING and data[:2] == b'{"'


def _joined(pieces: list[memoryview], packed: int) -> bytes:
    data = b"".join(pieces)
    return zlib.decompress(data) if packed else data


class _Window:
    """How much may be on its way: what arrived in the last second, and a little more."""

    def __init__(self) -> None:
        self.sent = self.arrived = self._arrived_before = 0
        self._receipts: collections.deque[tuple[float, int]] = collections.deque()

    def confirm(self, arrived: int) -> None:
        self.arrived = arrived
        self._receipts.append((time.monotonic(), arrived))

    def next_piece(self) -> int:
        """Its size, or 0 while the window is full."""
        while self._receipts and self._receipts[0][0] < time.monotonic() - _WINDOW_S:
            self._arrived_before = self._receipts.popleft()[1]
        size = _LEAST_WINDOW + self.arrived - self._arrived_before
        return min(size // _PIECES_IN_WINDOW, _LARGEST_PIECE) if self.sent - self.arrived < size else 0


class Wire:
    """One thread runs `keep_writing` and one reads `messages`. No other ever waits on the stream."""

    def __init__(self, read: Callable[[], bytes], write: Callable[[bytes | memoryview], object]) -> None:
        self._read, self._write = read, write
        self._changed = threading.Condition()
        self._closed = False
        self._lanes: dict[int, collections.deque[Outgoing]] = {}
        self._window = _Window()
        self._arriving: dict[int, tuple[list[memoryview], list[memoryview]]] = {}
        self._unread = memoryview(b"")
        self._received = self._receipted = 0
        self._owes_receipt = False
        self._receipt_at = self.heard_at = time.monotonic()

    def send(self, lane: int, text: bytes, payload: bytes = b"") -> Outgoing:
        """Returns at once. A lane's messages arrive in order."""
        message = Outgoing(text, payload)
        with self._changed:
            if not self._closed:
                self._lanes.setdefault(lane, collections.deque()).append(message)
                self._changed.notify_all()
        return message

    def wait_until_clear(self, lane: int) -> None:
        with self._changed:
            self._changed.wait_for(lambda: lane not in self._lanes)

    def abandon(self, lane: int) -> None:
        """Forget what is left of its messages, both ways."""
        with self._changed:
            self._lanes.pop(lane, None)
            self._arriving.pop(lane, None)
            self._changed.notify_all()

    def has_delivered(self, message: Outgoing) -> bool:
        return message.ends_at is not None and message.ends_at <= self._window.arrived

    def is_receiving(self, lane: int) -> bool:
        return lane in self._arriving

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._lanes.clear()
            self._changed.notify_all()

    def keep_writing(self) -> None:
        try:
            while frames := self._next_frames():
                # Only the start of a large piece is copied, to share a packet with its header.
                last = memoryview(frames.pop())
                self._write(b"".join([*frames, last[:_COPIED]]))
                if len(last) > _COPIED:
                    self._write(last[_COPIED:])
        finally:
            self.close()

    def messages(self) -> Iterator[tuple[int, bytes, bytes]]:
        """Each one's lane, text and payload. Raises OSError at the end of the stream."""
        while True:
            mark, flags, lane, size, arrived = _HEADER.unpack(b"".join(self._take(_HEADER.size)))
            if mark != _MARK:
                raise OSError("something else wrote to the stream")
            with self._changed:
                self._window.confirm(arrived)
                if flags & _FIRST:
                    self._arriving[lane] = [], []
                parts = self._arriving.get(lane)
                if self._lanes:
                    self._changed.notify_all()
            self._receive(size, parts[bool(flags & _PAYLOAD)] if parts else [])
            if flags & _LAST or self._received - self._receipted >= _LEAST_WINDOW // _PIECES_IN_WINDOW:
                self._send_receipt()
            if parts and flags & _LAST:
                yield (
                    lane,
                    _joined(parts[0], flags & _PACKED_TEXT),
                    _joined(parts[1], flags & _PACKED_PAYLOAD),
                )
                self._arriving.pop(lane, None)

    def _next_frames(self) -> list[bytes | memoryview]:
        """Small pieces go together, and each frame carries a receipt."""
        frames: list[bytes | memoryview] = []
        with self._changed:
            while not (frames or self._closed):
                began = self._window.sent
                while (size := self._window.next_piece()) > self._window.sent - began and self._lanes:
                    frames += self._frame(*self._take_turn(size))
                if self._owes_receipt:
                    frames += self._frame(0, 0, memoryview(b""))
                if not frames:
                    self._changed.wait()
        return frames

    def _take_turn(self, size: int) -> tuple[int, int, memoryview]:
        lane = next(iter(self._lanes))
        waiting = self._lanes.pop(lane)
        flags, piece = waiting[0].cut(size)
        self._window.sent += len(piece)
        if flags & _LAST:
            waiting.popleft().ends_at = self._window.sent
            self._changed.notify_all()
        if waiting:
            self._lanes[lane] = waiting
        return flags, lane, piece

    def _frame(self, flags: int, lane: int, piece: memoryview) -> tuple[bytes, memoryview]:
        self._owes_receipt, self._receipted, self._receipt_at = False, self._received, time.monotonic()
        return _HEADER.pack(_MARK, flags, lane, len(piece), self._receipted), piece

    def _receive(self, size: int, into: list[memoryview]) -> None:
        for part in self._take(size):
            into.append(part)
            self._received += len(part)
            # A piece that was cut for a fast link takes long if the link has slowed since.
            if self.heard_at - self._receipt_at > _RECEIPT_EVERY_S:
                self._send_receipt()

    def _send_receipt(self) -> None:
        with self._changed:
            self._owes_receipt = True
            self._changed.notify_all()

    def _take(self, count: int) -> Iterator[memoryview]:
        while count:
            if not self._unread:
                self._unread = memoryview(self._read())
                if not self._unread:
                    raise OSError("the stream has ended")
                self.heard_at = time.monotonic()
            part, self._unread = self._unread[:count], self._unread[count:]
            count -= len(part)
            yield part
