"""Options of TCP sockets. Those that only Linux has are left out elsewhere, where the nodes are local."""

from __future__ import annotations

import array
import contextlib
import socket
import struct
import sys

_SO_ATTACH_REUSEPORT_CBPF = 51
_BPF_RETURN = 0x06


def keep_alive(sock: socket.socket, seconds: float) -> None:
    """End a quiet connection whose peer's kernel has answered nothing for that long. A busy one does."""
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    if sys.platform == "linux":
        interval = max(1, round(seconds / 6))
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 2 * interval)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, interval)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPCNT, max(1, round(seconds / interval) - 2))


def limit_delivery(sock: socket.socket, seconds: float) -> None:
    """End a connection whose peer, dead or busy, has taken none of its bytes for that long. 0 is no limit."""
    if sys.platform == "linux":
        with contextlib.suppress(OSError):  # It may be closed.
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, int(seconds * 1000))


def prefer_successor(listening: socket.socket) -> None:
    """Send new connections to the second socket that listens on this port, if there is one.

    Closing a listening socket resets the handshakes that it has begun, so it must first get no more."""
    if sys.platform == "linux":
        program = array.array("B", struct.pack("HBBI", _BPF_RETURN, 0, 0, 1))
        pointer = struct.pack("HP", 1, program.buffer_info()[0])
        with contextlib.suppress(OSError):  # Sandboxed kernels lack it.
            listening.setsockopt(socket.SOL_SOCKET, _SO_ATTACH_REUSEPORT_CBPF, pointer)


def reset_on_close(sock: socket.socket) -> None:
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))


def end_if_connecting(sock: socket.socket) -> None:
    """The kernel is asked, since a timeout would also end a handshake that a busy loop has yet to notice."""
    try:
        sock.getpeername()
    except OSError:
        with contextlib.suppress(OSError):  # It may be closed.
            sock.shutdown(socket.SHUT_RDWR)
