"""The persistent compile cache: whether it is warm, seeding it, and getting a bad one out of the way.

Where a plan has an allocation, other ranks may be using the cache. It is then never moved or emptied: the
service goes on in a cache of its own.
"""

from __future__ import annotations

import contextlib
import posixpath
from collections.abc import Sequence

from preheat.agent.store import files, jit
from preheat.errors import Interrupted, NodeUnreachable, PreheatError
from preheat.nodes.docker_runtime import DockerRuntime
from preheat.nodes.node import AgentError, Node
from preheat.nodes.runtime import runtime_of
from preheat.nodes.units import Unit
from preheat.progress import Progress, Report
from preheat.state.records import Release
from preheat.supply import own_cache

_SLOW_DISK = 900


def create(node: Node, release: Release) -> bool:
    """Returns whether it is empty."""
    return node.remote(jit.create)(_cache(node, release))


def is_warm(node: Node, release: Release) -> bool:
    return node.remote(jit.has_passed)(_cache(node, release), release.plan.fingerprint)


def is_filled(node: Node, release: Release) -> bool:
    return node.remote(jit.is_filled, timeout=_SLOW_DISK)(_cache(node, release))


def mark_warm(node: Node, release: Release) -> None:
    # Without its mark, the next boot only gets the longer deadline.
    with contextlib.suppress(AgentError):
        node.remote(jit.mark_passed)(_cache(node, release), release.plan.fingerprint)


def inherit(node: Node, release: Release, previous: Release | None, report: Report) -> bool:
    """Seed an empty cache from the previous release's. Returns whether it did."""
    if not (release.plan.cache.inherit and previous and node.name in previous.plan.nodes):
        return False
    source, cache, image = _cache(node, previous), _cache(node, release), _image(release)
    same = previous.plan.layout(node.name).jit_cache == release.plan.layout(node.name).jit_cache
    if not image or same or not create(node, release):
        return False
    if release.plan.allocation:
        cache = own_cache.begin(node, release.plan)
    report(Progress("copying the previous release's compile cache"))
    try:
        DockerRuntime(node).run_as_root(
            image, ["cp", "-a", "/from/.", "/to/"], {"/from": source, "/to": cache}
        )
    except (Interrupted, NodeUnreachable):
        raise
    except PreheatError as error:
        report(Progress(f"starting with an empty compile cache: {error.message}", warning=True))
        remove_as_root(node, [cache], image)
        create(node, release)
        return False
    return True


def clear_stale_locks(node: Node, release: Release) -> None:
    """And autotune results that this release has hung on. Only while none of its ranks runs there."""
    plan, cache = release.plan, _cache(node, release)
    results = node.remote(jit.results_to_retune)(cache, plan.fingerprint)
    if results and plan.allocation and cache == plan.layout(node.name).jit_cache:
        own_cache.begin(node, plan)
        always_retune(node, release)
        return
    locks = node.remote(jit.stale_locks)([cache])
    if stale := [*_abandoned(node, release, locks), *results]:
        remove_as_root(node, stale, _image(release))


def aside_has_autotune_results(node: Node, release: Release) -> bool:
    earlier = own_cache.folders(node, release.plan)[:-1] or [_aside(node, release)]
    return any(map(node.remote(jit.autotune_results, timeout=_SLOW_DISK), earlier))


def always_retune(node: Node, release: Release) -> None:
    """The boot that did without the results has written them again, and they would hang the next one."""
    node.remote(jit.mark_retuning)(_cache(node, release), release.plan.fingerprint)


def set_aside(node: Node, release: Release) -> None:
    """Not removed yet: the release to go back to may share it."""
    if release.plan.allocation:
        own_cache.begin(node, release.plan)
    elif _exists(node, _cache(node, release)):
        drop_aside(node, release)
        node.remote(jit.move)(_cache(node, release), _aside(node, release))


def put_back(node: Node, release: Release) -> None:
    if release.plan.allocation:
        remove_as_root(node, own_cache.folders(node, release.plan)[1:][-1:], _image(release))
    elif _exists(node, _aside(node, release)):
        remove_as_root(node, [_cache(node, release)], _image(release))
        node.remote(jit.move)(_aside(node, release), _cache(node, release))


def drop_aside(node: Node, release: Release) -> None:
    plan = release.plan
    if not plan.allocation:
        remove_as_root(node, [_aside(node, release)], _image(release))
    elif not any(unit.service == plan.service for unit in _others(node, release)):
        remove_as_root(node, own_cache.folders(node, plan)[1:-1], _image(release))


def drop_own(node: Node, release: Release) -> None:
    """For a record that is removed."""
    remove_as_root(node, own_cache.folders(node, release.plan)[1:], _image(release))


def remove_as_root(node: Node, paths: Sequence[str], image: str | None) -> list[str]:
    """Remove what ranks wrote, through a container where the SSH user may not. Returns what is left."""
    left = node.remote(files.remove, timeout=_SLOW_DISK)(list(paths))
    if not (left and image):
        return left
    root = posixpath.commonpath([posixpath.dirname(path) for path in left])
    inside = [f"/target/{posixpath.relpath(path, root)}" for path in left]
    DockerRuntime(node).run_as_root(image, ["rm", "-rf", "--", *inside], {"/target": root})
    return []


def _others(node: Node, release: Release) -> list[Unit]:
    units = runtime_of(node, release.plan.runtime).units()
    return [unit for unit in units if unit.running and not unit.is_of(release.plan)]


def _abandoned(node: Node, release: Release, locks: list[str]) -> list[str]:
    if not (locks and release.plan.allocation):
        return locks
    ranks = [
        jit.Rank(pid=unit.pid, fingerprint=unit.fingerprint, started_at=unit.started_at or 0)
        for unit in _others(node, release)
    ]
    caches = posixpath.dirname(release.plan.layout(node.name).jit_cache)
    return node.remote(jit.abandoned)(locks, caches, ranks)


def _exists(node: Node, path: str) -> bool:
    folder, name = posixpath.split(path)
    return name in node.remote(files.list_folder)(folder)


def _cache(node: Node, release: Release) -> str:
    return own_cache.in_use(node, release.plan)


def _aside(node: Node, release: Release) -> str:
    return _cache(node, release) + ".set-aside"


def _image(release: Release) -> str | None:
    return release.pins.image.local_tag if release.pins.image else None
