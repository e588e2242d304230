"""How much disk and memory a node has left. It runs no tool, so that every round of supervision can ask."""

from __future__ import annotations

import contextlib
import os
from typing import TypedDict

from preheat.agent.calls import Call, operation
from preheat.agent.facts.gpus import host_memory
from preheat.agent.facts.paths import describe


class Disk(TypedDict):
    mount: str
    size_bytes: int
    free_bytes: int


class Headroom(TypedDict):
    disks: list[Disk]
    memory_bytes: int | None
    memory_available_bytes: int | None


@operation
def read(call: Call, paths: list[str], root: str = "/") -> Headroom:
    """Each filesystem that holds one of the `paths`, once."""
    disks: dict[int, Disk] = {}
    for path in paths:
        with contextlib.suppress(OSError):
            [place] = describe(call, [path])
            if (free := place["free_bytes"]) is not None:
                found = os.statvfs(place["nearest"])
                # What is reserved for root is left out of both, as df's share leaves it out.
                size = (found.f_blocks - found.f_bfree) * found.f_frsize + free
                disks.setdefault(
                    place["device"], {"mount": place["mount"], "size_bytes": size, "free_bytes": free}
                )
    memory = host_memory(root)
    return {
        "disks": list(disks.values()),
        "memory_bytes": memory.get("memory_bytes"),
        "memory_available_bytes": memory.get("memory_available_bytes"),
    }
