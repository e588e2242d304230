"""The controller's end of the agent: sends its source to a node, then carries calls to it."""

from __future__ import annotations

import base64
import contextlib
import functools
import itertools
import json
import queue
import threading
import time
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from preheat import agent
from preheat.agent.serve import GREETING
from preheat.errors import NodeUnreachable
from preheat.nodes.transport import ConnectionLost, Transport

_PING_EVERY = 2.0
_PINGS_MISSED = 12

# The agent lives in memory, so a node needs no install and keeps no stale copy.
_BOOTSTRAP = """
import base64, importlib.util, json, sys, zlib
if sys.version_info < (3, 9):
    sys.exit("python3 is " + sys.version.split()[0])
sources = json.loads(zlib.decompress(base64.b64decode(%r)))
class Finder:
    def find_spec(self, name, path=None, target=None):
        if name in sources:
            return importlib.util.spec_from_loader(name, self, is_package=True)
    def create_module(self, spec):
        return None
    def exec_module(self, module):
        exec(compile(sources[module.__name__], module.__name__, "exec"), module.__dict__)
sys.meta_path.insert(0, Finder())
importlib.import_module("preheat.agent.serve").main()
"""


@functools.cache
def _program() -> bytes:
    folder = Path(agent.__file__).parent
    sources = {"preheat": ""}
    for file in folder.rglob("*.py"):
        parts = file.relative_to(folder).with_suffix("").parts
        sources[".".join((agent.__name__, *parts)).removesuffix(".__init__")] = file.read_text("utf-8")
    packed = base64.b64encode(zlib.compress(json.dumps(sources).encode())).decode()
    return f"exec({_BOOTSTRAP % packed!r})\n".encode()


class AgentLink:
    """A running agent. Replies arrive on a queue for each request; None on it means the link is lost."""

    def __init__(self, name: str, transport: Transport) -> None:
        self._name = name
        self._transport = transport
        self._stream = transport.open(
            [transport.python, "-I", "-S", "-c", "import sys;exec(sys.stdin.buffer.readline())"]
        )
        self._numbers = itertools.count()
        self._waiting: dict[int, queue.SimpleQueue[dict[str, Any] | None]] = {}
        self._sending = threading.Lock()
        self._unanswered = 0
        self.lost = threading.Event()
        threading.Thread(target=self._watch, daemon=True).start()
        lines = self._lines()
        self.about = self._greeting(lines)
        threading.Thread(target=self._read, args=(lines,), daemon=True).start()
        threading.Thread(target=self._ping, daemon=True).start()

    @contextlib.contextmanager
    def request(
        self, operation: str, arguments: Mapping[str, Any], payload: bytes
    ) -> Iterator[queue.SimpleQueue[dict[str, Any] | None]]:
        number = next(self._numbers)
        replies = self._waiting[number] = queue.SimpleQueue()
        try:
            self._send({"id": number, "op": operation, "args": arguments, "size": len(payload)}, payload)
            if self.lost.is_set():
                replies.put(None)
            yield replies
        except BaseException:
            self._send({"cancel": number})
            raise
        finally:
            del self._waiting[number]

    def close(self) -> None:
        self._send({"goodbye": True})
        self.lost.wait(5)
        self._drop()

    def _greeting(self, lines: Iterator[bytes]) -> dict[str, Any]:
        with contextlib.suppress(OSError):
            self._stream.send(_program())
        # A login script may print first.
        for line in lines:
            if line.startswith(GREETING.encode()):
                return dict(json.loads(line[len(GREETING) :]))
        complaint = self._stream.complaint()
        self._drop()
        if not complaint:
            raise ConnectionLost("the connection closed before python3 started", node=self._name)
        raise NodeUnreachable(
            f"cannot start python3: {complaint}", node=self._name, hint="A node needs Python 3.9 or newer."
        )

    def _lines(self) -> Iterator[bytes]:
        pending: list[bytes] = []
        with contextlib.suppress(OSError):
            while data := self._stream.receive():
                self._unanswered = 0
                *ends, rest = data.split(b"\n")
                for end in ends:
                    yield b"".join([*pending, end])
                    pending = []
                pending.append(rest)

    def _read(self, lines: Iterator[bytes]) -> None:
        try:
            for line in lines:
                message = json.loads(line)
                if replies := self._waiting.get(message.get("id")):
                    replies.put(message)
        finally:
            self._drop()

    def _send(self, message: Mapping[str, Any], payload: bytes = b"") -> None:
        line = json.dumps(message).encode() + b"\n"
        try:
            with self._sending:
                self._stream.send(line)
                if payload:
                    self._stream.send(payload)
                    self._unanswered = 0
        except OSError:
            self._drop()

    def _ping(self) -> None:
        while not self.lost.wait(_PING_EVERY):
            self._send({"ping": time.time()})

    def _watch(self) -> None:
        """A cut link raises nothing, and may block the sender, so silence is counted apart from it."""
        while not self.lost.wait(_PING_EVERY):
            self._unanswered += 1
            if self._unanswered > _PINGS_MISSED:
                self._drop()

    def _drop(self) -> None:
        self.lost.set()
        for replies in list(self._waiting.values()):
            replies.put(None)
        self._transport.close()
        self._stream.close()
