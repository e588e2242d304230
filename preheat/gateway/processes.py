"""A proxy as a process on this machine, in preheat's own environment."""

from __future__ import annotations

import sys

from preheat.agent import processes
from preheat.agent.gateway.folder import LAUNCHES
from preheat.agent.store import files
from preheat.gateway.address import folder_of
from preheat.gateway.runner import Program
from preheat.nodes.node import Node


class Process:
    def __init__(self, node: Node, name: str) -> None:
        self._node = node
        self._folder = f"{folder_of(node)}/{LAUNCHES}/{name}"

    def start(self, program: Program) -> None:
        self._node.remote(processes.start)(self._folder, [sys.executable, *program.arguments], {}, {})

    def has_exited(self) -> bool:
        return bool(self._node.remote(files.read)(self._folder, "exit"))

    def log(self, lines: int) -> str:
        return self._node.remote(processes.log)(self._folder, lines, 0)["text"]

    def stay_down(self) -> None:
        """Nothing starts a process again."""

    def kill(self) -> None:
        self._node.remote(processes.stop)(self._folder, 0)

    def remove(self) -> None:
        self.kill()
