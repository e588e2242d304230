"""Finding the nodes whose caches are one folder on a shared filesystem."""

from __future__ import annotations

import posixpath
import uuid
from collections.abc import Mapping

from preheat.agent.store import files, weights
from preheat.nodes.fleet import attempts
from preheat.nodes.node import Node


def cache_writers(hf_homes: Mapping[Node, str]) -> dict[Node, Node]:
    """Each node leaves a mark in its cache. The first whose mark another node sees writes for both."""
    nodes, run = list(hf_homes), uuid.uuid4().hex
    if len(nodes) < 2:
        return {node: node for node in nodes}

    def mark(of: Node, seen_by: Node) -> str:
        return posixpath.join(hf_homes[seen_by], "hub", f".preheat-{run}-{nodes.index(of)}")

    def writer(node: Node) -> Node:
        visible = node.remote(weights.exist)([mark(other, node) for other in nodes])
        return next((other for other, there in zip(nodes, visible, strict=True) if there), node)

    attempts(nodes, lambda node: node.remote(files.write)(mark(node, node), durable=False))
    found = attempts(nodes, writer)
    attempts(nodes, lambda node: node.remote(files.remove)([mark(node, node)]))
    writers = {
        node: first if isinstance(first, Node) else node for node, first in zip(nodes, found, strict=True)
    }
    # A node that could leave no mark still sees those of the nodes after it.
    return {node: min(node, first, key=nodes.index) for node, first in writers.items()}
