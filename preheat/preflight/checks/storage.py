"""Whether a node's paths exist, can be written, and have room for what is still missing."""

from __future__ import annotations

import posixpath
import shlex
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from preheat.agent.facts.paths import describe
from preheat.agent.store.hub_cache import folder_name
from preheat.nodes.node import Node
from preheat.planning.plan import Mount
from preheat.preflight.checks.problem import Problem
from preheat.progress import human_bytes
from preheat.record import Record

_PRUNE = "`preheat prune` shows what preheat can remove."


class _Place(Record):
    path: str
    nearest: str
    """The path, or the nearest of its parents that exists. The other fields describe this one."""
    folder: bool
    hidden: bool
    writable: bool
    read_only: bool
    owner: str
    user: str
    device: int
    mount: str
    free_bytes: int | None

    @property
    def absent(self) -> bool:
        """Docker may mount what the SSH user may not look at."""
        return self.nearest != self.path and not self.hidden


@dataclass(frozen=True)
class Need:
    path: str
    size: int
    purpose: str


def _places(node: Node, paths: Iterable[str]) -> list[_Place]:
    wanted = [node.path(path) for path in paths]
    return [_Place.model_validate(each) for each in node.remote(describe)(wanted)] if wanted else []


def cache_folders(hf_home: str, repos: Iterable[str]) -> list[str]:
    hub = posixpath.join(hf_home, "hub")
    named = [folder_name(repo) for repo in repos]
    inside = [
        part for name in named for part in (name, f"{name}/blobs", f"{name}/snapshots", f".locks/{name}")
    ]
    return [hub, *(posixpath.join(hub, part) for part in (".locks", *inside))]


def write_problems(node: Node, setting: str, root: str, folders: Sequence[str]) -> Iterator[Problem]:
    """One problem for all the `folders` under `root`, as one command mends them all."""
    place = next((place for place in _places(node, folders) if not place.writable), None)
    if place is None:
        return
    root, elsewhere = node.path(root), f"or choose another {setting} in the cluster file"
    if not place.folder:
        yield Problem(node.name, f"{place.nearest} is not a folder", f"Move it away, {elsewhere}.")
    elif place.read_only:
        message = f"{place.path} is on a read-only filesystem ({place.mount})"
        yield Problem(node.name, message, f"Mount it for writing, {elsewhere}.")
    else:
        user, quoted = shlex.quote(place.user), shlex.quote(root)
        if len(place.nearest) < len(root):
            fix = f"sudo install -d -o {user} {quoted}"
        else:
            fix = f"chmod -R u+w {quoted}" if place.owner == place.user else f"sudo chown -R {user} {quoted}"
        message = f"{place.user} cannot write to {place.nearest}, which belongs to {place.owner}"
        yield Problem(node.name, message, f"Run `{fix}` on the node, {elsewhere}.")


def space_problems(node: Node, needs: Sequence[Need], headroom: int) -> Iterator[Problem]:
    """Needs that share a filesystem are summed. With less than `headroom` left over, it is a warning."""
    disks: dict[int, list[tuple[Need, _Place]]] = defaultdict(list)
    needs = [need for need in needs if need.size]
    for need, place in zip(needs, _places(node, (need.path for need in needs)), strict=True):
        disks[place.device].append((need, place))
    for sharing in disks.values():
        place, total = sharing[0][1], sum(need.size for need, _ in sharing)
        if place.free_bytes is None or place.free_bytes >= total + headroom:
            continue
        parts = ", ".join(
            f"{human_bytes(need.size)} for {need.purpose} in {need.path}" for need, _ in sharing
        )
        free = f"the disk at {place.mount} has {human_bytes(place.free_bytes)} free"
        if place.free_bytes < total:
            hint = f"Free {human_bytes(total - place.free_bytes)} or more. {_PRUNE}"
            yield Problem(node.name, f"not enough space: {free}, and needs {parts}", hint)
        else:
            message = f"{free}, which leaves {human_bytes(place.free_bytes - total)} for JIT caches and logs"
            yield Problem(node.name, message, _PRUNE, warning=True)


def mount_problems(node: Node, mounts: Sequence[Mount]) -> Iterator[Problem]:
    """A missing folder that the rank may write is a cache, and is made at launch."""
    for mount, place in zip(mounts, _places(node, (mount.host for mount in mounts)), strict=True):
        if not place.absent:
            continue
        message = f"{place.path}, which is mounted at {mount.container}, does not exist"
        if mount.read_only:
            yield Problem(node.name, message, "Copy it to the node, or correct [[extra_mounts]].")
        elif not place.writable:
            hint = f"Make it: sudo install -d -o {shlex.quote(place.user)} {shlex.quote(place.path)}"
            yield Problem(node.name, f"{message}, and {place.user} cannot make it", hint)
        else:
            hint = "If it should hold files, copy them to the node first."
            yield Problem(node.name, f"{message}, so an empty folder will be made", hint, warning=True)


def absence_problems(node: Node, what: str, paths: Iterable[str], hint: str) -> Iterator[Problem]:
    for place in _places(node, paths):
        if place.absent:
            yield Problem(node.name, f"{what} {place.path} does not exist", hint)
