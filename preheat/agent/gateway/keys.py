"""Clients' keys, as hashes. A revoked hash is kept for good, so copies can be merged in any order."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from typing import Any, TypedDict
from urllib.parse import quote

from preheat.agent.calls import Call, Failure, operation
from preheat.agent.gateway import control
from preheat.agent.gateway.folder import FORMAT, KEY_COPIES, KEYS, editing, record, write


class Key(TypedDict):
    name: str
    sha256: str
    created: str


class Keyring(TypedDict):
    keys: list[Key]
    revoked: list[str]


def merged(rings: Iterable[Mapping[str, Any]]) -> Keyring:
    keys, revoked = {}, set()
    for ring in rings:
        keys.update({key["sha256"]: key for key in ring.get("keys", ())})
        revoked.update(ring.get("revoked", ()))
    valid = [key for digest, key in keys.items() if digest not in revoked]
    return {"keys": sorted(valid, key=lambda key: (key["name"], key["sha256"])), "revoked": sorted(revoked)}


def _copy(cluster: str) -> str:
    """A node may be in two clusters, and one's keys must not open the other's gateway."""
    return f"{KEY_COPIES}/{quote(cluster, safe='')}.json"


@operation
def read(call: Call, folder: str, clusters: list[str]) -> Keyring:
    """`clusters` are names that one cluster has gone by."""
    rings = [record(folder, _copy(cluster)) for cluster in clusters]
    served = record(folder, KEYS)
    return merged([*rings, served] if set(served.get("clusters", ())) & set(clusters) else rings)


@operation
def merge(
    call: Call, folder: str, clusters: list[str], ring: Keyring, serve: bool, new: Key | None = None
) -> Keyring:
    """With `serve` they are also the keys that this node's gateway takes."""
    with editing(folder):
        ring = merged([read(call, folder, clusters), ring])
        if new and any(key["name"] == new["name"] and key != new for key in ring["keys"]):
            raise Failure(f"there is already a key called {new['name']}", kind="duplicate")
        ring = merged([ring, {"keys": [new]}]) if new else ring
        whole = {"format": FORMAT, "clusters": clusters, **ring}
        changed = [name for name in [*[KEYS] * serve, *map(_copy, clusters)] if record(folder, name) != whole]
        for name in changed:
            write(folder, name, json.dumps(whole, indent=1))
    if KEYS in changed:
        control.reload(folder)
    return ring
