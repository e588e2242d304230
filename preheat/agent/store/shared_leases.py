"""The node's side of the leases that share it: one for each service, and short locks that runs queue for.

They lie in one table, which the file of the whole node's lease guards. While a service's lease is held, that
file shows the node as held, so a run that wants the whole node is kept out even if it knows of no table.
"""

from __future__ import annotations

import contextlib
import fcntl
import functools
import json
import os
import time
from collections.abc import Iterator
from typing import Any, TypedDict

from preheat.agent import calls
from preheat.agent.calls import Call, Failure, operation
from preheat.agent.store.files import drawing_on
from preheat.agent.store.lease import Holding, decode, holding_of, locked

SERVICE = "service "
"""Begins the name of a service's lease."""
PRUNING = SERVICE
"""The lease of no service. It keeps out the runs that bring a new release, and lets in those that `mend`."""
ALLOCATIONS = "allocations"

_SHARED = "shared"
# Rewritten in place, so that a node with a full disk can still be locked. It grows by this much at a time.
_SIZE = 32 << 10

_mine: set[str] = set()


class Entry(TypedDict):
    holder: dict[str, Any]
    holding: Holding | None
    """None once it has run out. Its holder may still come back, unless another run has fenced it off."""
    reserved: dict[str, Any]


class Leases(TypedDict):
    whole: Holding | None
    services: dict[str, Entry]


class Obstacle(TypedDict):
    name: str | None
    """None is the whole node's lease."""
    holding: Holding


@operation
def peek(call: Call, path: str) -> Leases:
    try:
        with open(path, "rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH)
            node = decode(file.read())
            table = _read(path, node)
    except FileNotFoundError:
        return {"whole": None, "services": {}}
    services = {
        name.removeprefix(SERVICE): Entry(
            holder=entry["holder"], holding=holding_of(entry), reserved=entry["reserved"]
        )
        for name, entry in table.items()
        if name.startswith(SERVICE)
    }
    return {"whole": _whole(node), "services": services}


@operation
def claim(
    call: Call, path: str, names: list[str], holder: dict[str, Any], dead: list[str]
) -> Obstacle | None:
    """Take all of `names` or none. The runs in `dead` are known to have ended."""
    run = holder["run"]
    with _table(path) as (node, table):
        opposed = _opposed(table, names, holder)
        for name in (None, *(name for name in (*names, *opposed) if name in table)):
            lease = table[name] if name else node
            other = holding_of(lease) if name else _whole(node)
            if other and lease["token"] != run and (other["connected"] or _run(other) not in dead):
                return {"name": name, "holding": other}
        node["token"] = _SHARED
        for name in opposed:
            table.pop(name, None)
        for name in names:
            if table.get(name, {}).get("token") != run:
                table[name] = {"token": run, "holder": holder, "generation": 0, "reserved": {}}
        _keep(path, table, run, names)
    return None


@operation
def check(call: Call, path: str, run: str, names: list[str], turns: list[str]) -> None:
    """Fail unless the run still has `names`. A new agent takes over the renewals here, of its `turns` too."""
    with _table(path) as (node, table):
        _require(node, table, run, names)
        _keep(path, table, run, [*names, *turns])


@operation
def reserve(call: Call, path: str, run: str, service: str, record: str, share: Any, fence: list[str]) -> bool:
    """Note what a record takes here, and end the lapsed leases in `fence`, which had reserved some of it.

    False if one of those is back, or if the run no longer has the lock on the allocations.
    """
    with _table(path) as (node, table):
        _require(node, table, run, [SERVICE + service] if share else [])
        lapsed = [SERVICE + name for name in fence if table.get(SERVICE + name, {}).get("token", run) != run]
        back = any(holding and holding["connected"] for holding in (holding_of(table[n]) for n in lapsed))
        if back or table.get(ALLOCATIONS, {}).get("token") != run:
            return False
        for name in lapsed:
            del table[name]
        if share:
            table[SERVICE + service]["reserved"][record] = share
    return True


@operation
def unreserve(call: Call, path: str, run: str, record: str) -> None:
    with _table(path) as (_, table):
        for entry in table.values():
            if entry["token"] == run:
                entry["reserved"].pop(record, None)


@operation
def release(call: Call, path: str, run: str, names: list[str] | None = None) -> None:
    """With no `names`, all that the run has."""
    with _table(path) as (_, table):
        for name in list(table) if names is None else names:
            if table.get(name, {}).get("token") == run:
                del table[name]


def _opposed(table: dict[str, Any], names: list[str], holder: dict[str, Any]) -> list[str]:
    services = [name for name in table if name.startswith(SERVICE) and name != PRUNING]
    if PRUNING in names:
        return [name for name in services if not table[name]["holder"].get("mends")]
    return [PRUNING] if any(name.startswith(SERVICE) for name in names) and not holder.get("mends") else []


def _run(holding: Holding) -> str:
    """An earlier preheat names no run, and then the generation stands for it."""
    return str(holding["holder"].get("run") or holding["generation"])


def _whole(node: dict[str, Any]) -> Holding | None:
    return None if node["token"] == _SHARED else holding_of(node)


def _require(node: dict[str, Any], table: dict[str, Any], run: str, names: list[str]) -> None:
    for name in names:
        if table.get(name, {}).get("token") != run:
            other = table.get(name) or (node if _whole(node) else {})
            raise Failure(other.get("holder", {}).get("who", "another controller"), kind="lease_lost")


def _keep(path: str, table: dict[str, Any], run: str, names: list[str]) -> None:
    for name, entry in table.items():
        if entry["token"] == run and name in names:
            entry.update(agent=os.getpid(), renewed_at=time.time())
    _mine.add(path)


@contextlib.contextmanager
def _table(path: str) -> Iterator[tuple[dict[str, Any], dict[str, Any]]]:
    with locked(path) as node:
        table = _read(path, node)
        before = json.dumps(table)
        yield node, table
        if json.dumps(table) != before:
            _write(path, {"format": 1, "generation": node["generation"], "leases": table})
        if node["token"] in (_SHARED, None):
            _show(node, table)


def _show(node: dict[str, Any], table: dict[str, Any]) -> None:
    """Have the node's lease last as long as the longest of its services'."""
    held = [(holding_of(entry), entry) for name, entry in table.items() if name.startswith(SERVICE)]
    left = [((holding["connected"], holding["seconds_left"]), entry) for holding, entry in held if holding]
    if left:
        _, longest = max(left, key=lambda each: each[0])
        node.update({key: longest[key] for key in ("holder", "agent", "renewed_at")}, token=_SHARED)
    else:
        node.update(token=None, agent=None)


def _read(path: str, node: dict[str, Any]) -> dict[str, Any]:
    """A lease of the whole node has a new generation, which ends every lease from before it."""
    try:
        with open(_table_path(path), "rb") as file:
            stored = decode(file.read())
    except FileNotFoundError:
        return {}
    return dict(stored.get("leases", {})) if stored.get("generation") == node["generation"] else {}


def _write(path: str, stored: dict[str, Any]) -> None:
    data = json.dumps(stored).encode()
    handle = os.open(_table_path(path), os.O_RDWR | os.O_CREAT, 0o644)
    try:
        if os.fstat(handle).st_size < len(data):
            _grow(handle, len(data), os.path.join(os.path.dirname(os.path.dirname(path)), "reserve"))
        os.pwrite(handle, data.ljust(os.fstat(handle).st_size), 0)
    finally:
        os.close(handle)


def _grow(handle: int, needed: int, reserve: str) -> None:
    """With spaces, so that the table is still whole if the disk fills half way."""
    while (size := os.fstat(handle).st_size) < needed:
        drawing_on(reserve, functools.partial(os.pwrite, handle, b" " * _SIZE, size))


def _table_path(path: str) -> str:
    return os.path.splitext(path)[0] + ".shared"


def _renew(agent: int | None) -> None:
    for path in list(_mine):
        with _table(path) as (_, table):
            for entry in table.values():
                if entry["agent"] == os.getpid():
                    entry.update(agent=agent, renewed_at=time.time())


calls.on_heartbeat.append(lambda: _renew(os.getpid()))
calls.on_disconnect.append(lambda goodbye: _renew(None))
