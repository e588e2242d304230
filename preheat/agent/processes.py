"""Ranks as processes. Each has a folder with its labels, its log and, at the end, its exit code."""

from __future__ import annotations

import contextlib
import fcntl
import io
import json
import os
import signal
import subprocess
import threading
import time
from typing import TypedDict

from preheat.agent.calls import Call, operation
from preheat.agent.store.files import write_atomically

# The rank outlives the agent, so a shell stays to note its exit code and to end what it leaves behind.
# The command arrives as "$@", which the shell does not interpret.
_KEEPER = 'trap : TERM; folder=$1; shift; "$@"; echo $? > "$folder/exit"; kill -9 0'
_MOST_BYTES = 8 << 20


class Process(TypedDict, total=False):
    folder: str
    pid: int
    labels: dict[str, str]
    running: bool
    started_at: float
    finished_at: float
    exit_code: int


class Log(TypedDict):
    text: str
    offset: int


def _alive(folder: str) -> bool:
    """The rank's processes hold a lock. Unlike a pid, that cannot pass to a stranger after a reboot."""
    with open(os.path.join(folder, "lock")) as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def _describe(folder: str) -> Process:
    with open(os.path.join(folder, "unit.json")) as file:
        unit: Process = json.load(file)
    unit.update({"folder": folder, "running": _alive(folder)})
    with contextlib.suppress(OSError, ValueError), open(os.path.join(folder, "exit")) as file:
        ended = os.fstat(file.fileno()).st_mtime
        unit.update({"exit_code": int(file.read()), "finished_at": ended, "running": False})
    return unit


@operation
def units(call: Call, root: str) -> list[Process]:
    found = []
    for name in sorted(os.listdir(root)) if os.path.isdir(root) else []:
        with contextlib.suppress(OSError, ValueError):
            found.append(_describe(os.path.join(root, name)))
    return found


@operation
def start(call: Call, folder: str, argv: list[str], env: dict[str, str], labels: dict[str, str]) -> None:
    record = os.path.join(folder, "unit.json")
    if os.path.exists(record):
        return
    os.makedirs(folder, exist_ok=True)
    with open(os.path.join(folder, "lock"), "w") as lock, open(os.path.join(folder, "log"), "ab") as log:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        keeper = subprocess.Popen(
            ["/bin/sh", "-c", _KEEPER, "preheat", folder, *argv],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            cwd=folder,
            env={**os.environ, "PYTHONUNBUFFERED": "1", **env},
            pass_fds=[lock.fileno()],
            start_new_session=True,
        )
    threading.Thread(target=keeper.wait, daemon=True).start()
    try:
        unit = {"format": 1, "pid": keeper.pid, "labels": labels, "started_at": time.time()}
        write_atomically(record, json.dumps(unit).encode(), durable=False)
    except OSError:
        os.killpg(keeper.pid, signal.SIGKILL)
        raise


@operation
def stop(call: Call, folder: str, grace: float) -> None:
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        group = _describe(folder)["pid"]
        for number, wait in ((signal.SIGTERM, grace), (signal.SIGKILL, 30)):
            deadline = time.monotonic() + wait
            if _alive(folder):
                os.killpg(group, number)
            while _alive(folder) and time.monotonic() < deadline:
                time.sleep(0.02)


@operation
def log(call: Call, folder: str, tail: int, after: int) -> Log:
    try:
        running = _alive(folder)
        with open(os.path.join(folder, "log"), "rb") as file:
            start = file.seek(max(after, os.fstat(file.fileno()).st_size - _MOST_BYTES))
            data = file.read(_MOST_BYTES)
    except FileNotFoundError:
        return {"text": "", "offset": after}
    if running:
        data = data[: max(data.rfind(b"\n"), data.rfind(b"\r")) + 1]
    lines = io.BytesIO(data).readlines()[-tail:] if tail else []
    return {"text": b"".join(lines).decode(errors="replace"), "offset": start + len(data)}
