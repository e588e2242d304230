"""Ranks' logs, kept on their own nodes after their containers are gone."""

from __future__ import annotations

import time
from collections.abc import Sequence

from preheat.agent.store import files
from preheat.nodes.fleet import attempts
from preheat.nodes.node import Node
from preheat.nodes.units import Unit
from preheat.record import Record
from preheat.state.ledger import service_folder

LINES_KEPT = 20_000
_SETS_KEPT = 20


class RankLog(Record):
    node: str
    rank: str
    text: str
    saved: str = ""
    """The name of its set."""


def new_set() -> str:
    """A name for the logs of ranks that are stopped together. Names sort by time."""
    now = time.time()
    return time.strftime("%Y%m%d-%H%M%S", time.gmtime(now)) + f".{int(now % 1 * 1000):03}"


def save_log(node: Node, unit: Unit, name: str, text: str) -> None:
    folder = f"{service_folder(node, unit.service)}/logs"
    path = f"{folder}/{name}/{unit.label}@{node.name}.log"
    node.remote(files.write, payload=text.encode())(path, 0o600, durable=False)
    if old := node.remote(files.list_folder)(folder)[:-_SETS_KEPT]:
        node.remote(files.remove)([f"{folder}/{each}" for each in old])


def saved_logs(nodes: Sequence[Node], service: str, back: int = 1) -> list[RankLog]:
    """The newest set, or the one `back` sets from the end."""

    def sets(node: Node) -> list[str]:
        return node.remote(files.list_folder)(f"{service_folder(node, service)}/logs")

    names = sorted({name for found in attempts(nodes, sets) if isinstance(found, list) for name in found})
    if not 0 < back <= len(names):
        return []

    def read(node: Node) -> dict[str, str]:
        root = f"{service_folder(node, service)}/logs/{names[-back]}"
        return node.remote(files.read)(root, "*.log")

    texts = {
        name: text
        for found in attempts(nodes, read)
        if isinstance(found, dict)
        for name, text in found.items()
    }
    return [
        RankLog(
            rank=name.partition("@")[0],
            node=name.partition("@")[2].removesuffix(".log"),
            text=text,
            saved=names[-back],
        )
        for name, text in sorted(texts.items())
    ]
