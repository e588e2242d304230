"""The controller's end of the agent: sends its source to a node, then carries calls to it."""

from __future__ import annotations

import base64
import contextlib
import functools
import itertools
import json
import queue
import re
import threading
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from preheat import agent
from preheat.agent.serve import GREETING, SILENCE_LIMIT
from preheat.agent.wire import Outgoing, Wire
from preheat.errors import NodeUnreachable
from preheat.nodes.transport import ConnectionLost, Stream, Transport

_PING_EVERY = 2.0
_PINGS_MISSED = 12
_OWN_LANE = 0
# A login script may print first.
_GREETED = re.compile(f"^{GREETING}(.*)\n".encode(), re.MULTILINE)

# It reads up to an empty line and answers each one, so that a slow link is not taken for a dead one.
_LOADER = (
    "import itertools,sys;exec(b''.join("
    "print(flush=True) or line for line in itertools.takewhile(bytes.strip,sys.stdin.buffer)))"
)
_LINE = 4096

# The agent lives in memory, so a node needs no install and keeps no stale copy.
_BOOTSTRAP = """
import base64, importlib.util, json, sys, zlib
if sys.version_info < (3, 9):
    sys.exit("python3 is " + sys.version.split()[0])
sources = json.loads(zlib.decompress(base64.b64decode('''%s''')))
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

# Or each of many nodes that connect at once would pack it for itself.
_packing = threading.Lock()


@functools.cache
def _program() -> bytes:
    folder = Path(agent.__file__).parent
    sources = {"preheat": ""}
    for file in folder.rglob("*.py"):
        parts = file.relative_to(folder).with_suffix("").parts
        sources[".".join((agent.__name__, *parts)).removesuffix(".__init__")] = file.read_text("utf-8")
    packed = base64.b64encode(zlib.compress(json.dumps(sources).encode())).decode()
    lines = "\n".join(packed[start : start + _LINE] for start in range(0, len(packed), _LINE))
    return f"{_BOOTSTRAP.strip() % lines}\n\n".encode()


class Replies(queue.SimpleQueue[dict[str, Any] | None]):
    """Those to one request. None means that the link is lost."""

    moved_at: Callable[[], float]
    """While the request or a reply is on its way, when the link last moved. Otherwise 0."""


class AgentLink:
    """A running agent."""

    def __init__(self, name: str, transport: Transport) -> None:
        self._name = name
        self.transport = transport
        self._stream: Stream | None = None
        self._wire = Wire(self._receive, self._transmit)
        self._lanes = itertools.count(_OWN_LANE + 1)
        self._waiting: dict[int, Replies] = {}
        self._unanswered = 0
        self.lost = threading.Event()
        threading.Thread(target=self._watch, daemon=True).start()
        try:
            self.about = self._start()
        except BaseException:
            self._drop()
            raise
        threading.Thread(target=self._read, daemon=True).start()
        threading.Thread(target=self._ping, daemon=True).start()

    @contextlib.contextmanager
    def request(self, operation: str, arguments: Mapping[str, Any], payload: bytes) -> Iterator[Replies]:
        lane = next(self._lanes)
        replies = self._waiting[lane] = Replies()
        try:
            sent = self._send(lane, {"op": operation, "args": arguments}, payload)
            replies.moved_at = functools.partial(self._moved_at, lane, sent)
            if self.lost.is_set():
                replies.put(None)
            yield replies
        except BaseException:
            self._wire.abandon(lane)
            self._send(lane, {"cancel": True})
            raise
        finally:
            del self._waiting[lane]

    def import_ahead(self, modules: Sequence[str]) -> None:
        """Have the agent compile these modules of its own before a call needs them."""
        self._send(_OWN_LANE, {"import": list(modules)})

    def close(self) -> None:
        self._send(_OWN_LANE, {"goodbye": True})
        self.lost.wait(5)
        self._drop()

    def _start(self) -> dict[str, Any]:
        self._stream = self.transport.open([self.transport.python, "-I", "-S", "-c", _LOADER])
        with _packing:
            program = _program()
        threading.Thread(target=self._write, args=(program,), daemon=True).start()
        heard = b""
        with contextlib.suppress(OSError):
            while data := self._receive():
                heard += data
                if greeting := _GREETED.search(heard):
                    return dict(json.loads(greeting[1]))
        complaint = self._stream.complaint()
        if not complaint:
            raise ConnectionLost("the connection closed before python3 started", node=self._name)
        raise NodeUnreachable(
            f"cannot start python3: {complaint}", node=self._name, hint="A node needs Python 3.9 or newer."
        )

    def _send(self, lane: int, message: Mapping[str, Any], payload: bytes = b"") -> Outgoing:
        return self._wire.send(lane, json.dumps(message).encode(), payload)

    def _moved_at(self, lane: int, request: Outgoing) -> float:
        on_its_way = self._wire.is_receiving(lane) or not self._wire.has_delivered(request)
        return self._wire.heard_at if on_its_way else 0

    def _receive(self) -> bytes:
        assert self._stream
        data = self._stream.receive()
        self._unanswered = 0
        return data

    def _transmit(self, data: bytes | memoryview) -> None:
        assert self._stream
        self._stream.send(data)

    def _read(self) -> None:
        try:
            with contextlib.suppress(OSError):
                for lane, text, _ in self._wire.messages():
                    if replies := self._waiting.get(lane):
                        replies.put(json.loads(text))
        finally:
            self._drop()

    def _write(self, program: bytes) -> None:
        # If this fails, `_start` needs the stream open to learn why.
        with contextlib.suppress(OSError):
            self._transmit(program)
        with contextlib.suppress(OSError):
            self._wire.keep_writing()
        self._drop()

    def _ping(self) -> None:
        while not self.lost.wait(_PING_EVERY):
            self._send(_OWN_LANE, {"ping": True})

    def _watch(self) -> None:
        """A cut link raises nothing. An answer may also be waiting behind a large one of Docker's."""
        quiet, received = 0, self.transport.received
        while not self.lost.wait(_PING_EVERY):
            self._unanswered += 1
            quiet = quiet + 1 if received == self.transport.received else 1
            received = self.transport.received
            is_cut = min(quiet, self._unanswered) > _PINGS_MISSED
            if is_cut or self._unanswered * _PING_EVERY > SILENCE_LIMIT:
                self._drop()

    def _drop(self) -> None:
        self.lost.set()
        self._wire.close()
        for replies in list(self._waiting.values()):
            replies.put(None)
        self.transport.close()
        if self._stream:
            self._stream.close()
