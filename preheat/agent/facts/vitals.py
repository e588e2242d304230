"""Signs that a silent rank is still at work. CPU time is not one: a stuck collective spins."""

from __future__ import annotations

import contextlib
import os
import re
from collections import defaultdict
from typing import TypedDict

from preheat.agent.calls import Call, operation
from preheat.agent.facts.gpus import memory_in_use
from preheat.agent.facts.network import text_of
from preheat.agent.store.files import tree_size

# Not ninja or make, which also run while they wait on a lock.
_COMPILER = re.compile(
    r"(as|c\+\+|cc|cc1|cc1plus|cicc|clang|clang\+\+|cudafe\+\+|fatbinary|g\+\+|gcc|hipcc|ld|ld\.lld|lld|llc"
    r"|nvcc|nvlink|ptxas|rustc)(-\d+)?"
)


class Sample(TypedDict):
    read_bytes: int
    memory_bytes: int
    gpu_bytes: int
    cache_bytes: int
    compiling: bool


def _family(roots: list[int]) -> list[tuple[int, str, list[str]]]:
    """Each process under the roots: its pid, its name, and the fields of its stat after the name."""
    children, everyone = defaultdict(list), {}
    for entry in os.listdir("/proc") if os.path.isdir("/proc") else []:
        head, _, tail = text_of(f"/proc/{entry}/stat").rpartition(")") if entry.isdigit() else ("", "", "")
        if head:
            everyone[int(entry)] = (int(entry), head.partition("(")[2], tail.split())
            children[int(tail.split()[1])].append(int(entry))
    pids = [pid for pid in roots if pid in everyone]
    for pid in pids:
        pids += children.pop(pid, [])
    return [everyone[pid] for pid in pids]


def _container_counters(pid: int) -> tuple[int, int]:
    """Bytes read and page cache held. A cgroup shows them to the SSH user, where root's /proc does not."""
    group = text_of(f"/proc/{pid}/cgroup").rpartition("0::")[2].strip()
    if not group.startswith("/") or group == text_of("/proc/self/cgroup").rpartition("0::")[2].strip():
        return 0, 0
    words = text_of(f"/sys/fs/cgroup{group}/io.stat").split()
    memory = text_of(f"/sys/fs/cgroup{group}/memory.stat").split()
    cached = int(memory[memory.index("file") + 1]) if "file" in memory else 0
    return sum(int(word[7:]) for word in words if word.startswith("rbytes=")), cached


def _bytes_read(pid: int) -> int:
    with contextlib.suppress(ValueError):
        words = text_of(f"/proc/{pid}/io").split()
        return int(words[words.index("rchar:") + 1])
    return 0


@operation
def sample(call: Call, pids: list[int], caches: list[str], containers: bool, gpus: bool) -> Sample:
    family, page = _family(pids), os.sysconf("SC_PAGE_SIZE")
    counters = [_container_counters(pid) for pid in pids] if containers else []
    faulted = sum(int(fields[9]) * page for _, _, fields in family)
    return {
        "read_bytes": sum(read for read, _ in counters)
        + sum(_bytes_read(pid) for pid, _, _ in family)
        + faulted,
        "memory_bytes": sum(int(fields[21]) * page for _, _, fields in family) + sum(c for _, c in counters),
        "gpu_bytes": (memory_in_use() or 0) if gpus else 0,
        "cache_bytes": sum(map(tree_size, caches)),
        "compiling": any(fields[0] != "Z" and _COMPILER.fullmatch(name) for _, name, fields in family),
    }
