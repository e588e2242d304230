"""Looking after a compile cache between boots."""

from __future__ import annotations

import contextlib
import glob
import math
import os
from typing import TypedDict

from preheat.agent.calls import Call, operation
from preheat.agent.facts import vitals
from preheat.agent.store.files import tree_size, write_atomically

_MARKS = ".preheat-passed"
_AUTOTUNE = ("autotune", "flashinfer_autotune_cache")


class Rank(TypedDict):
    pid: int | None
    fingerprint: str
    started_at: float


def _retuning(cache: str, mark: str) -> str:
    return os.path.join(cache, _MARKS, f"{mark}.retune")


def _compiled_bytes(cache: str) -> int:
    return tree_size(cache) - tree_size(os.path.join(cache, _MARKS))


@operation
def create(call: Call, cache: str) -> bool:
    """Returns whether it is empty. Any container user may write it, and no other host user can reach it."""
    os.makedirs(cache, exist_ok=True)
    with contextlib.suppress(PermissionError):
        os.chmod(os.path.dirname(cache), 0o700)
        os.chmod(cache, 0o777)
    return not os.listdir(cache)


@operation
def mark_passed(call: Call, cache: str, mark: str) -> None:
    write_atomically(os.path.join(cache, _MARKS, mark), str(_compiled_bytes(cache)).encode(), durable=False)


@operation
def has_passed(call: Call, cache: str, mark: str) -> bool:
    """`rm -r cache/*` leaves the mark, so most of what was compiled must be there too."""
    if os.path.exists(_retuning(cache, mark)):
        return False
    try:
        with open(os.path.join(cache, _MARKS, mark)) as file:
            return _compiled_bytes(cache) * 2 >= int(file.read())
    except (OSError, ValueError):
        return False


@operation
def is_filled(call: Call, cache: str) -> bool:
    """Whether an earlier boot, of any release, has left something for the next one to read."""
    return os.path.isdir(os.path.join(cache, _MARKS)) or bool(autotune_results(call, cache))


@operation
def autotune_results(call: Call, cache: str) -> list[str]:
    """FlashInfer's folders, wherever the engine keeps them."""
    found = []
    for folder, folders, _ in os.walk(cache):
        found += [os.path.join(folder, name) for name in folders if name in _AUTOTUNE]
        folders[:] = [name for name in folders if name not in _AUTOTUNE]
    return found


@operation
def mark_retuning(call: Call, cache: str, mark: str) -> None:
    write_atomically(_retuning(cache, mark), b"", durable=False)


@operation
def results_to_retune(call: Call, cache: str, mark: str) -> list[str]:
    return autotune_results(call, cache) if os.path.exists(_retuning(cache, mark)) else []


@operation
def stale_locks(call: Call, caches: list[str]) -> list[str]:
    """What a killed build leaves, and the next one waits on for ever."""
    return [
        os.path.join(folder, name)
        for cache in caches
        for folder, _, names in os.walk(cache)
        for name in names
        if name.startswith("lock_module_")
        or name == ".ninja_lock"
        or (name == "lock" and (os.path.basename(folder) == "build" or "build.ninja" in names))
    ]


@operation
def abandoned(call: Call, locks: list[str], caches: str, ranks: list[Rank]) -> list[str]:
    """The locks that none of these running ranks can hold. `caches` is the folder of every compile cache."""
    since = min((rank["started_at"] for rank in ranks if _may_build(call, caches, rank)), default=math.inf)
    return [lock for lock in locks if _modified_at(lock, math.inf) < since]


def _may_build(call: Call, caches: str, rank: Rank) -> bool:
    """Until it has passed its gates, and afterwards while it runs a compiler or cannot be seen."""
    marks = glob.glob(os.path.join(glob.escape(caches), "*", _MARKS, glob.escape(rank["fingerprint"])))
    if not any(_modified_at(mark, 0) >= rank["started_at"] for mark in marks):
        return True
    seen = vitals.sample(call, [rank["pid"] or 0], [], False, False)
    return seen["compiling"] or not seen["memory_bytes"]


def _modified_at(path: str, if_gone: float) -> float:
    try:
        return os.path.getmtime(path)
    except OSError:
        return if_gone


@operation
def move(call: Call, source: str, target: str) -> None:
    if os.path.exists(source) and not os.path.exists(target):
        os.rename(source, target)
