"""Who holds a port or a GPU, as far as a user who is not root can tell."""

from __future__ import annotations

import contextlib
import errno
import glob
import os
import pwd
import re
import socket
from typing import TypedDict

from preheat.agent.calls import Call, operation
from preheat.agent.facts.network import text_of

_LISTEN = "0A"


class Occupant(TypedDict, total=False):
    """What the SSH user may not see is None, or left out."""

    pid: int
    name: str
    user: str | None
    container: str | None
    leaving: bool | None
    port: int
    inode: str


class Ports(TypedDict):
    taken: list[Occupant]
    containers: list[str]


class _Processes:
    """The process table, and which of it belongs to the ranks and containers that `leaving` names by pid."""

    def __init__(self, root: str, leaving: list[int]) -> None:
        self._proc = os.path.join(root, "proc")
        self._leaving = set(leaving)
        self.containers = {found for found in map(self._container, leaving) if found}
        # On a node that is itself a container, every process shares that one.
        self.containers.discard(self._container(os.getpid()) or "")

    def pids(self) -> list[int]:
        return [int(name) for name in os.listdir(self._proc) if name.isdigit()]

    def describe(self, pid: int) -> Occupant:
        status = text_of(self._proc, str(pid), "status")
        uid = re.search(r"^Uid:\s+\d+\s+(\d+)", status, re.MULTILINE)
        return {
            "pid": pid,
            "name": text_of(self._proc, str(pid), "comm"),
            "user": user_name(int(uid[1])) if uid else None,
            "container": self._container(pid),
            # With hidepid, another user's process shows nothing at all.
            "leaving": self.is_leaving(pid) if status else None,
        }

    def is_leaving(self, pid: int) -> bool:
        """What `docker exec` starts is no child of the container's first process, and nor is an orphan."""
        if self._container(pid) in self.containers:
            return True
        while pid > 1:
            fields = text_of(self._proc, str(pid), "stat").rpartition(")")[2].split()
            parent, group, session = map(int, fields[1:4]) if fields else (0, 0, 0)
            if self._leaving & {pid, group, session}:
                return True
            pid = parent
        return False

    def owner_of(self, inode: str) -> int | None:
        for link in glob.iglob(os.path.join(glob.escape(self._proc), "[0-9]*/fd/*")):
            with contextlib.suppress(OSError):
                if os.readlink(link) == f"socket:[{inode}]":
                    return int(link.split(os.sep)[-3])
        return None

    def was_given(self, port: int, user: str) -> bool:
        """Whether a leaving process of that user has the port on its command line."""
        mention = re.compile(rf"port[\0= ]{port}(?!\d)|:{port}(?!\d)")
        naming = (pid for pid in self.pids() if mention.search(text_of(self._proc, str(pid), "cmdline")))
        return any(found["leaving"] and found["user"] == user for found in map(self.describe, naming))

    def _container(self, pid: int) -> str | None:
        ids = re.findall(r"\b[0-9a-f]{64}\b", text_of(self._proc, str(pid), "cgroup"))
        return next(reversed(ids), None)


def user_name(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return str(uid)


@operation
def of_gpus(call: Call, pids: list[int], leaving: list[int], root: str = "/") -> list[Occupant]:
    table = _Processes(root, leaving)
    return [table.describe(pid) for pid in pids]


@operation
def of_ports(call: Call, ports: list[int], leaving: list[int], root: str = "/") -> Ports:
    """Each port that is taken, and the ids of the leaving containers."""
    tables = [text_of(root, "proc/net", name) for name in ("tcp", "tcp6")]
    if not any(tables):
        return {"taken": [{"port": port} for port in ports if _refuses_bind(port)], "containers": []}
    rows = [line.split() for text in tables for line in text.splitlines()[1:]]
    listening = {int(row[1].rpartition(":")[2], 16): row for row in rows if row[3] == _LISTEN}
    table = _Processes(root, leaving)
    taken = [_listener(table, port, listening[port]) for port in ports if port in listening]
    return {"taken": taken, "containers": sorted(table.containers)}


def _listener(table: _Processes, port: int, row: list[str]) -> Occupant:
    user, inode = user_name(int(row[7])), row[9]
    pid = table.owner_of(inode)
    if pid:
        return {"port": port, "inode": inode, **table.describe(pid)}
    return {"port": port, "inode": inode, "user": user, "leaving": table.was_given(port, user) or None}


def _refuses_bind(port: int) -> bool:
    """On macOS a wildcard and a particular address do not collide, so both are tried."""
    for address in ("", "127.0.0.1"):
        with socket.socket() as probe:
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            try:
                probe.bind((address, port))
            except OSError as error:
                if error.errno == errno.EADDRINUSE:
                    return True
    return False
