"""A node's id, and the services' records under its `data_dir`."""

from __future__ import annotations

import contextlib
import fcntl
import glob
import json
import os
import socket
import time
import uuid
from typing import TypedDict
from urllib.parse import quote

from preheat.agent.calls import Call, operation
from preheat.agent.store.files import list_folder, remove, write_atomically

NODE_ID = "preheat.node-id"
"""The label of a rank that holds its node's id."""
DRAINS = "drains"
RETIRED = "retired"
"""The folder of a removed service's releases, which tell a prune where their files are."""


class Stored(TypedDict):
    node_id: str | None
    now: float
    texts: dict[str, str]
    errors: dict[str, str]
    drains: list[str]


def id_of(data_dir: str, create: bool = False) -> str | None:
    """None until the node has been changed. Nodes may share a `data_dir`, so each has a file of its own."""
    path = os.path.join(data_dir, "nodes", quote(socket.gethostname(), safe=""))
    with contextlib.suppress(OSError, ValueError), open(path, encoding="ascii") as file:
        return uuid.UUID(file.read().strip()).hex
    if not create:
        return None
    with contextlib.suppress(OSError):
        write_atomically(path, uuid.uuid4().hex.encode())
    return id_of(data_dir)


@operation
def node_id(call: Call, data_dir: str, create: bool = False) -> str | None:
    return id_of(data_dir, create)


@operation
def read(call: Call, data_dir: str, patterns: list[str]) -> Stored:
    """By path under `services`. A file that cannot be read does not hide the others."""
    root = os.path.join(data_dir, "services")
    found = Stored(node_id=id_of(data_dir), now=time.time(), texts={}, errors={}, drains=_drains(data_dir))
    for path in (
        path for pattern in patterns for path in glob.glob(os.path.join(glob.escape(root), pattern))
    ):
        try:
            with open(path, encoding="utf-8", errors="replace") as file:
                found["texts"][os.path.relpath(path, root)] = file.read()
        except FileNotFoundError:
            pass
        except OSError as error:
            found["errors"][os.path.relpath(path, root)] = error.strerror or str(error)
    return found


def _drains(data_dir: str) -> list[str]:
    texts = []
    for path in glob.glob(os.path.join(glob.escape(data_dir), DRAINS, "*", "*.json")):
        with contextlib.suppress(OSError), open(path, encoding="utf-8", errors="replace") as file:
            texts.append(file.read())
    return texts


@operation
def write_copy(call: Call, path: str, seq: int) -> None:
    """No lease guards a copy, so one that is newer stays."""
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with open(path + ".lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if _seq_of(path) <= seq:
            write_atomically(path, call.payload)


@operation
def forget(call: Call, folder: str, seq: int | None) -> list[str]:
    """Remove all of a service but its record. Returns what could not be removed.

    With `seq`, a record that is older goes too, and the folder of a newer one is left as it is.
    """
    state = os.path.join(folder, "state.json")
    if seq is not None and _seq_of(state) > seq:
        return []
    for path in glob.glob(os.path.join(glob.escape(folder), "releases", "*.json")):
        os.makedirs(os.path.join(folder, RETIRED), exist_ok=True)
        os.replace(path, os.path.join(folder, RETIRED, os.path.basename(path)))
    names = set(list_folder(call, folder)) - {"state.json", "copies", RETIRED}
    left = remove(call, [os.path.join(folder, name) for name in sorted(names)])
    return left + remove(call, [state] if seq is not None and _seq_of(state) < seq else [])


def _seq_of(path: str) -> int:
    """Zero for a file that is missing or damaged."""
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError), open(path, "rb") as file:
        return int(json.load(file)["seq"])
    return 0
