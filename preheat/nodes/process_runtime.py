"""Ranks as processes, for an engine that is installed on the host."""

from __future__ import annotations

from collections.abc import Mapping
from urllib.parse import quote

from preheat.nodes.node import Node
from preheat.nodes.runtime import Launch, LogChunk, Unit, identity
from preheat.planning.command import launch_command


class ProcessRuntime:
    def __init__(self, node: Node) -> None:
        self._node = node

    @property
    def _root(self) -> str:
        # Nodes may share a data_dir.
        return f"{self._node.data_dir}/processes/{quote(self._node.name, safe='')}"

    def units(self) -> list[Unit]:
        return [
            Unit(
                id=found["folder"],
                name=found["folder"].rsplit("/", 1)[1],
                node=self._node.name,
                runtime="process",
                **identity(found["labels"]),
                running=found["running"],
                exit_code=found.get("exit_code"),
                pid=found["pid"] if found["running"] else None,
                started_at=found["started_at"],
                finished_at=found.get("finished_at"),
            )
            for found in self._node.call("processes.units", {"root": self._root})
        ]

    def start(self, launch: Launch, secret_env: Mapping[str, str]) -> None:
        entrypoint, args = launch_command(launch.rank)
        process = {
            "folder": f"{self._root}/{launch.name}",
            "argv": [*(entrypoint or ()), *args],
            "env": {**launch.rank.env, **secret_env},
            "labels": launch.labels,
        }
        self._node.call("processes.start", process)

    def stop(self, unit: Unit, grace: float) -> None:
        self._node.call("processes.stop", {"folder": unit.id, "grace": grace}, timeout=grace + 90)

    def remove(self, unit: Unit) -> None:
        self.stop(unit, 0)
        self._node.call("files.remove", {"paths": [unit.id]})

    def log(self, unit: Unit, *, tail: int, after: str | None = None) -> LogChunk:
        chunk = self._node.call("processes.log", {"folder": unit.id, "tail": tail, "after": int(after or 0)})
        return LogChunk(text=self._node.secrets.scrub(chunk["text"]), cursor=str(chunk["offset"]))
