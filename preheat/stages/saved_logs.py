"""Ranks' logs, kept on their own nodes after their containers are gone."""

from __future__ import annotations

import time
from collections.abc import Sequence

from preheat.nodes.fleet import attempts
from preheat.nodes.ledger import service_folder
from preheat.nodes.node import Node
from preheat.nodes.runtime import Unit
from preheat.record import Record

LINES_KEPT = 20_000
_SETS_KEPT = 20


class RankLog(Record):
    node: str
    rank: str
    text: str


def new_set() -> str:
    """A name for the logs of ranks that are stopped together. Names sort by time."""
    now = time.time()
    return time.strftime("%Y%m%d-%H%M%S", time.gmtime(now)) + f".{int(now % 1 * 1000):03}"


def save_log(node: Node, unit: Unit, name: str, text: str) -> None:
    folder = f"{service_folder(node, unit.service)}/logs"
    file = {"path": f"{folder}/{name}/{unit.label}@{node.name}.log", "mode": 0o600, "durable": False}
    node.call("files.write", file, payload=text.encode())
    if old := node.call("files.list_folder", {"path": folder})[:-_SETS_KEPT]:
        node.call("files.remove", {"paths": [f"{folder}/{each}" for each in old]})


def saved_logs(nodes: Sequence[Node], service: str, back: int = 1) -> list[RankLog]:
    """The newest set, or the one `back` sets from the end."""

    def sets(node: Node) -> list[str]:
        return list(node.call("files.list_folder", {"path": f"{service_folder(node, service)}/logs"}))

    names = sorted({name for found in attempts(nodes, sets) if isinstance(found, list) for name in found})
    if not 0 < back <= len(names):
        return []

    def read(node: Node) -> dict[str, str]:
        root = f"{service_folder(node, service)}/logs/{names[-back]}"
        return dict(node.call("files.read", {"root": root, "pattern": "*.log"}))

    files = {
        name: text
        for found in attempts(nodes, read)
        if isinstance(found, dict)
        for name, text in found.items()
    }
    return [
        RankLog(rank=name.partition("@")[0], node=name.partition("@")[2].removesuffix(".log"), text=text)
        for name, text in sorted(files.items())
    ]
