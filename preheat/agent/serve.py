"""The agent's loop. Each message is a line of JSON; a request may be followed by raw bytes."""

from __future__ import annotations

import contextlib
import errno
import importlib
import json
import os
import socket
import sys
import threading
import time
import traceback
from typing import Any, NoReturn

from preheat.agent import calls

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
        self._in = os.fdopen(os.dup(0), "rb")
        os.dup2(2, 1)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        self._writing = threading.Lock()
        self._running: dict[int, calls.Call] = {}
        self._heard = time.monotonic()

    def serve(self) -> NoReturn:
        threading.Thread(target=self._end_on_silence, daemon=True).start()
        about = {"home": os.path.expanduser("~"), "hostname": socket.gethostname(), "uid": os.getuid()}
        self._send({**about, "boot_id": _boot_id()}, prefix="\n" + GREETING)
        with contextlib.suppress(OSError, ValueError):
            for line in self._in:
                self._heard = time.monotonic()
                self._handle(json.loads(line))
        self._end(goodbye=False)

    def _handle(self, message: dict[str, Any]) -> None:
        if "goodbye" in message:
            self._end(goodbye=True)
        elif "ping" in message:
            self._send({"pong": True})
        elif "cancel" in message:
            call = self._running.get(message["cancel"])
            if call:
                call.cancelled.set()
        else:
            self._begin(message)

    def _begin(self, request: dict[str, Any]) -> None:
        number, size = request["id"], request.get("size", 0)
        payload = self._in.read(size)
        if len(payload) < size:
            self._end(goodbye=False)
        call = calls.Call(lambda event: self._send({"id": number, "event": event}), payload)
        self._running[number] = call
        threading.Thread(target=self._run, args=(call, request), daemon=True).start()

    def _run(self, call: calls.Call, request: dict[str, Any]) -> None:
        try:
            module, name = request["op"].rsplit(".", 1)
            function = getattr(importlib.import_module("preheat.agent." + module), name)
            if not getattr(function, "is_operation", False):
                raise calls.Failure(request["op"] + " is not an operation")
            self._send({"id": request["id"], "result": function(call, **request["args"])})
        except Exception as error:
            self._send({"id": request["id"], "error": _describe(error)})
        finally:
            del self._running[request["id"]]

    def _send(self, message: dict[str, Any], prefix: str = "") -> None:
        data = (prefix + json.dumps(message, separators=(",", ":")) + "\n").encode()
        with self._writing, contextlib.suppress(OSError):
            self._out.write(data)
            self._out.flush()

    def _end_on_silence(self) -> None:
        while time.monotonic() - self._heard < SILENCE_LIMIT:
            last = self._heard
            time.sleep(2)
            if self._heard != last:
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
    return {"message": f"the agent failed: {error!r}", "kind": "bug", "log": traceback.format_exc()}


def main() -> None:
    sys.setswitchinterval(0.002)
    _Session().serve()
