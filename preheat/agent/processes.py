"""Ranks as processes. Each has a folder with its labels, its log and, at the end, its exit code."""

from __future__ import annotations

import contextlib
import fcntl
import glob
import io
import json
import os
import signal
import subprocess
import threading
import time
from typing import TypedDict

from preheat.agent.calls import Call, operation
from preheat.agent.process_logs import keep_bounded, read_from
from preheat.agent.store.files import write_atomically
from preheat.agent.store.records import NODE_ID, id_of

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


def _runs_here(unit: Process) -> bool:
    """Nodes may share a `data_dir`, and then a rank's lock shows on all of them."""
    with contextlib.suppress(OSError):
        command = subprocess.run(["ps", "-ww", "-o", "args=", "-p", str(unit["pid"])], capture_output=True)
        return os.fsencode(unit["folder"]) in command.stdout
    return False


def _is_ours(unit: Process, root: str, node_id: str | None) -> bool:
    """A rank that was started before its node was renamed lies under the old name."""
    labelled = unit["labels"].get(NODE_ID)
    if labelled and labelled == node_id:
        return True
    if os.path.dirname(unit["folder"]) == root and not (labelled and unit["running"]):
        return True
    return unit["running"] and _runs_here(unit)


@operation
def units(call: Call, root: str) -> list[Process]:
    """`root` is `processes/NAME` in the node's `data_dir`."""
    found, processes = [], os.path.dirname(root)
    node_id = id_of(os.path.dirname(processes))
    # A glob passes over a name that starts with a dot, so the node's own folder is named outright.
    patterns = (os.path.join(glob.escape(processes), "*", "*"), os.path.join(glob.escape(root), "*"))
    for folder in sorted({folder for pattern in patterns for folder in glob.glob(pattern)}):
        with contextlib.suppress(OSError, ValueError):
            if _is_ours(unit := _describe(folder), root, node_id):
                found.append(unit)
    return found


@operation
def environment(call: Call, folder: str) -> list[str]:
    """Of a rank that runs, as NAME=VALUE."""
    with contextlib.suppress(OSError):
        unit = _describe(folder)
        with open(f"/proc/{unit['pid']}/environ", "rb") as file:
            return os.fsdecode(file.read()).split("\0") if unit["running"] else []
    return []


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
    keep_bounded(folder)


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
        start, data = read_from(folder, after, _MOST_BYTES)
    except FileNotFoundError:
        return {"text": "", "offset": after}
    if running:
        data = data[: max(data.rfind(b"\n"), data.rfind(b"\r")) + 1]
    lines = io.BytesIO(data).readlines()[-tail:] if tail else []
    return {"text": b"".join(lines).decode(errors="replace"), "offset": start + len(data)}
