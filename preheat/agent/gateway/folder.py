"""Files in the gateway's folder, which only the SSH user may read."""

from __future__ import annotations

import contextlib
import fcntl
import glob
import json
import os
from collections.abc import Iterator
from typing import Any

from preheat.agent.calls import Failure
from preheat.agent.store.files import drawing_on, write_atomically

FORMAT = 1
SETTINGS, KEYS, SECRET = "settings.json", "keys.json", "secret"
ROUTES, INSTANCES = "routes", "instances"
LAUNCHES, CODE, KEY_COPIES, STOPPED = "launches", "code", "key-copies", "stopped"


@contextlib.contextmanager
def editing(folder: str) -> Iterator[None]:
    os.makedirs(folder, mode=0o700, exist_ok=True)
    with open(os.path.join(folder, "edit.lock"), "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def write(folder: str, name: str, text: str) -> None:
    """A full disk must not keep a rollback from its route, or a key from being revoked."""
    path, reserve = os.path.join(folder, name), os.path.join(os.path.dirname(folder), "reserve")
    drawing_on(reserve, lambda: write_atomically(path, text.encode(), 0o600))


def text(folder: str, name: str) -> str | None:
    try:
        with open(os.path.join(folder, name), encoding="utf-8", errors="replace") as file:
            return file.read()
    except FileNotFoundError:
        return None


def record(folder: str, name: str) -> dict[str, Any]:
    """Empty if it is absent or damaged."""
    try:
        found = json.loads(text(folder, name) or "{}")
    except ValueError:
        return {}
    if not isinstance(found, dict) or not isinstance(found.get("format"), int):
        return {}
    if found["format"] > FORMAT:
        raise Failure(f"{os.path.join(folder, name)} was written by a later preheat", "Upgrade preheat.")
    return found


def records(folder: str, pattern: str) -> list[dict[str, Any]]:
    paths = sorted(glob.glob(os.path.join(glob.escape(folder), pattern)))
    return [found for path in paths if (found := record(folder, path))]
