"""The agent's loop. After a line of greeting, each message is JSON, and a request may have a payload."""

from __future__ import annotations

import contextlib
import errno
import importlib
import json
import os
import pwd
import socket
import sys
import threading
import time
from typing import Any, NoReturn

from preheat.agent import calls
from preheat.agent.wire import Wire

GREETING = "preheat-agent "
# A controller that is silent for this long is gone, and remote work ends with its connection.
SILENCE_LIMIT = 120.0

_HINTS = {
    errno.ENOSPC: "Free some space on this node; `preheat prune` shows what preheat can remove.",
    errno.EDQUOT: "Raise the SSH user's disk quota, or free some space.",
    errno.EACCES: "Give the SSH user write access to that path, or choose another in the cluster file.",
}


class _Session:
    def __init__(self) -> None:
        # A stray print, or a child's output, must not land in the protocol.
        self._out = os.fdopen(os.dup(1), "wb")
        source = os.dup(0)
        os.dup2(2, 1)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        self._wire = Wire(lambda: os.read(source, 1 << 16), self._write)
        self._running: dict[int, calls.Call] = {}

    def serve(self) -> NoReturn:
        threading.Thread(target=self._end_on_silence, daemon=True).start()
        about = {"home": os.path.expanduser("~"), "hostname": socket.gethostname(), "uid": os.getuid()}
        about.update(user=_user(), boot_id=_boot_id())
        self._write(f"\n{GREETING}{json.dumps(about)}\n".encode())
        threading.Thread(target=self._wire.keep_writing, daemon=True).start()
        with contextlib.suppress(OSError, ValueError):
            for lane, text, payload in self._wire.messages():
                self._handle(lane, json.loads(text), payload)
        self._end(goodbye=False)

    def _handle(self, lane: int, message: dict[str, Any], payload: bytes) -> None:
        """A ping needs nothing, since the wire's receipt answers it."""
        if "goodbye" in message:
            self._end(goodbye=True)
        elif "cancel" in message:
            self._wire.abandon(lane)
            call = self._running.get(lane)
            if call:
                call.cancelled.set()
        elif "import" in message:
            threading.Thread(target=_import_ahead, args=(message["import"],), daemon=True).start()
        elif "op" in message:
            call = self._running[lane] = calls.Call(lambda event: self._send(lane, {"event": event}), payload)
            threading.Thread(target=self._run, args=(lane, call, message), daemon=True).start()

    def _run(self, lane: int, call: calls.Call, request: dict[str, Any]) -> None:
        try:
            module, name = request["op"].rsplit(".", 1)
            function = getattr(importlib.import_module("preheat.agent." + module), name)
            if not getattr(function, "is_operation", False):
                raise calls.Failure(request["op"] + " is not an operation")
            self._send(lane, {"result": function(call, **request["args"])})
        except Exception as error:
            self._send(lane, {"error": _describe(error)})
        finally:
            del self._running[lane]

    def _send(self, lane: int, message: dict[str, Any]) -> None:
        text = json.dumps(message, separators=(",", ":")).encode()
        # Events that come faster than the link carries them must not pile up.
        self._wire.wait_until_clear(lane)
        self._wire.send(lane, text)

    def _write(self, data: bytes | memoryview) -> None:
        with contextlib.suppress(OSError):
            self._out.write(data)
            self._out.flush()

    def _end_on_silence(self) -> None:
        while time.monotonic() - self._wire.heard_at < SILENCE_LIMIT:
            last = self._wire.heard_at
            time.sleep(2)
            if self._wire.heard_at != last:
                for hook in list(calls.on_heartbeat):
                    with contextlib.suppress(Exception):
                        hook()
        self._end(goodbye=False)

    def _end(self, goodbye: bool) -> NoReturn:
        for call in list(self._running.values()):
            call.cancelled.set()
        for hook in list(calls.on_disconnect):
            with contextlib.suppress(Exception):
                hook(goodbye)
        os._exit(0)


def _import_ahead(modules: list[str]) -> None:
    """One that fails will fail again in the call that needs it, which can say so."""
    for module in modules:
        with contextlib.suppress(Exception):
            importlib.import_module("preheat.agent." + module)


def _user() -> str:
    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        return str(os.getuid())


def _boot_id() -> str:
    with contextlib.suppress(OSError), open("/proc/sys/kernel/random/boot_id") as file:
        return file.read().strip()
    return ""


def _describe(error: Exception) -> dict[str, Any]:
    if isinstance(error, calls.Failure):
        return {"message": str(error), "hint": error.hint, "kind": error.kind}
    if isinstance(error, OSError) and error.errno:
        where = f": {error.filename}" if error.filename else ""
        kind = errno.errorcode.get(error.errno, "failed")
        return {"message": f"{error.strerror}{where}", "hint": _HINTS.get(error.errno), "kind": kind}
    import traceback

    return {"message": f"the agent failed: {error!r}", "kind": "bug", "log": traceback.format_exc()}


def main() -> None:
    sys.setswitchinterval(0.002)
    _Session().serve()
