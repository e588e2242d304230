"""One run at a time brings an image to a node. The next finds it there."""

from __future__ import annotations

import contextlib
import hashlib
import posixpath
import secrets
from collections.abc import Iterable

from preheat.agent.store import turns
from preheat.errors import NodeUnreachable
from preheat.nodes.fleet import attempts
from preheat.nodes.node import AgentError, Node
from preheat.planning.pins import ImagePin
from preheat.progress import Progress, Report


class Turn:
    """Runs share an image's folder of layers, and builds share the name that they tag."""

    def __init__(self) -> None:
        self._token = secrets.token_hex(16)
        self._nodes: set[Node] = set()

    def take(self, nodes: Iterable[Node], pin: ImagePin, report: Report) -> None:
        """With one order for all runs, two of them cannot each wait for the other."""
        names = sorted([pin.digest, *[pin.reference] * (pin.source == "built")])
        for node in sorted(set(nodes), key=lambda node: node.name):
            # Whatever is wrong with the node is told by the work that needs it.
            with contextlib.suppress(AgentError, NodeUnreachable):
                self._take_on(node, names, f"waiting for another run that brings {pin.reference}", report)

    def give_up(self) -> None:
        nodes, self._nodes = [node for node in self._nodes if node.connected], set()
        attempts(nodes, lambda node: node.remote(turns.give_up, timeout=10, resend=False)(self._token))

    def _take_on(self, node: Node, names: list[str], waiting: str, report: Report) -> None:
        self._nodes.add(node)
        take = node.remote(turns.take, on_event=lambda _: report(Progress(f"{waiting} to {node.name}")))
        take(self._token, [_path(node, name) for name in names])


def _path(node: Node, name: str) -> str:
    """Nodes may share `data_dir`."""
    key = hashlib.sha256(f"{node.name}\0{name}".encode()).hexdigest()[:16]
    return posixpath.join(node.data_dir, "images", key + ".lock")
