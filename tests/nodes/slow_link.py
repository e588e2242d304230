"""A slow cable to the local nodes, with the buffers of an SSH channel: `send` returns before bytes arrive."""

import contextlib
import socket
import threading
import time

from preheat.nodes.local import LocalTransport

_PACKET = 4096


class SlowLink:
    def __init__(self, monkeypatch):
        self.rate = None
        """Bytes a second, each way."""
        self.is_cut = False
        self.sent = self.opened = 0
        open_directly = LocalTransport.open
        monkeypatch.setattr(LocalTransport, "open", lambda *given: _Stream(self, open_directly(*given)))

    def carry(self, data):
        time.sleep(len(data) / self.rate if self.rate else 0)
        return b"" if self.is_cut else data


class _Stream:
    def __init__(self, link, real):
        self._link, self._real, self.complaint = link, real, real.complaint
        self._near, self._far = socket.socketpair()
        self.send = self._near.sendall
        link.opened += 1
        for carry in (self._up, self._down):
            threading.Thread(target=carry, daemon=True).start()

    def receive(self):
        return self._near.recv(1 << 18)

    def close(self):
        self._real.close()
        self._hang_up()

    def _hang_up(self):
        with contextlib.suppress(OSError):
            self._far.shutdown(socket.SHUT_RDWR)

    def _up(self):
        with contextlib.suppress(OSError):
            while data := self._far.recv(_PACKET):
                self._real.send(self._link.carry(data))
                self._link.sent += len(data)

    def _down(self):
        with contextlib.suppress(OSError):
            while data := self._real.receive():
                for start in range(0, len(data), _PACKET):
                    self._far.sendall(self._link.carry(data[start : start + _PACKET]))
        self._hang_up()
