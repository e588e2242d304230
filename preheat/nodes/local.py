"""The transport to this machine."""

from __future__ import annotations

import contextlib
import os
import socket
import subprocess
import sys
import tempfile
import threading
import weakref
from collections.abc import Sequence

from preheat.errors import PreheatError
from preheat.nodes.transport import ConnectionLost
from preheat.secrets import HUB_TOKEN


class _Child:
    def __init__(self, argv: Sequence[str]) -> None:
        self._socket, theirs = socket.socketpair()
        self._errors = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self._closing = threading.Lock()
        with theirs:
            # Its own session keeps Ctrl-C from it: the run still needs the node to clean up.
            self._process = subprocess.Popen(
                argv,
                stdin=theirs.fileno(),
                stdout=theirs.fileno(),
                stderr=self._errors,
                env=_environment(),
                start_new_session=True,
            )
        threading.Thread(target=self._process.wait, daemon=True).start()

    def send(self, data: bytes | memoryview) -> None:
        self._socket.sendall(data)

    def receive(self) -> bytes:
        return self._socket.recv(1 << 18)

    def complaint(self) -> str:
        with contextlib.suppress(ValueError):
            self._errors.seek(0)
            return self._errors.read()[-2000:].decode(errors="replace").strip()
        return ""

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        with self._closing:
            self._socket.close()
            self._errors.close()


def _environment() -> dict[str, str]:
    """A local node gets none of the controller's secrets, and finds engines installed beside preheat."""
    kept = {
        name: value
        for name, value in os.environ.items()
        if name != HUB_TOKEN and not name.startswith(("PREFECT_", "PREHEAT_"))
    }
    return kept | {"PATH": kept.get("PATH", os.defpath) + os.pathsep + os.path.dirname(sys.executable)}


class LocalTransport:
    python = sys.executable
    received = 0

    def __init__(self, name: str) -> None:
        self._name = name
        self._changing = threading.Lock()
        self._closed = False
        self._children: weakref.WeakSet[_Child] = weakref.WeakSet()

    def open(self, argv: Sequence[str]) -> _Child:
        with self._changing:
            if self._closed:
                raise ConnectionLost("the connection was closed", node=self._name)
            try:
                child = _Child(argv)
            except FileNotFoundError as error:
                raise PreheatError(f"{argv[0]} is not installed", node=self._name) from error
            self._children.add(child)
            return child

    def close(self) -> None:
        with self._changing:
            self._closed = True
            for child in self._children:
                child.close()
