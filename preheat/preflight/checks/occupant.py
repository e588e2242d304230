"""A process that holds a port or a GPU."""

from __future__ import annotations

import contextlib
import shlex
from typing import Any

from preheat.errors import PreheatError
from preheat.gateway.runner import LABEL as GATEWAY_LABEL
from preheat.nodes.node import Node
from preheat.record import Record


class Occupant(Record):
    """Whatever the SSH user may not see is None."""

    pid: int | None = None
    name: str | None = None
    user: str | None = None
    container: str | None = None
    leaving: bool | None = None
    """Whether it goes away with what this run stops."""

    def introduce(self, node: Node) -> tuple[str, str]:
        """Words for it, and how to be rid of it."""
        if self.pid is None:
            return f"a process of {self.user}" if self.user else "another process", "Stop it"
        details, remedy = [f"pid {self.pid}", *([f"user {self.user}"] if self.user else [])], "Stop it"
        if container := self._inspect_container(node):
            name, labels = container["Name"].lstrip("/"), container["Config"]["Labels"] or {}
            details.append(f"container {name}")
            remedy = f"Stop it, or pass --takeover {shlex.quote(name)}"
            if service := labels.get("preheat.service"):
                remedy = f"Run `preheat stop {shlex.quote(service)}`, or pass --replace"
            if GATEWAY_LABEL in labels:
                remedy = "It is preheat's gateway: give [gateway] another `port`"
        return f"{self.name or 'a process'} ({', '.join(details)})", remedy

    def _inspect_container(self, node: Node) -> dict[str, Any] | None:
        if container := self.container:
            with contextlib.suppress(PreheatError):
                return dict(node.docker(lambda api: api.inspect_container(container)))
        return None
