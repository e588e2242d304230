"""Weights and images that preheat brought to a node, and that no release needs."""

from __future__ import annotations

import posixpath
from collections.abc import Iterable, Sequence
from typing import Protocol

from preheat.agent.store import unused
from preheat.errors import PreheatError
from preheat.nodes.node import Node
from preheat.planning.pins import Pins
from preheat.planning.plan import Plan
from preheat.record import Record
from preheat.supply.images.local import inspect_image, layers_file, notes_folder, spools_folder

_PINNED = "preheat-pinned"


class Kept(Protocol):
    @property
    def plan(self) -> Plan: ...

    @property
    def pins(self) -> Pins: ...


class Removable(Record):
    what: str
    size: int
    """For an image, this counts layers that others may share."""
    paths: tuple[str, ...] = ()
    repo: str | None = None
    """The cache folder that the paths belong to."""
    image: str | None = None


def unused_weights(node: Node, keep: Sequence[Kept], hf_homes: Iterable[str]) -> list[Removable]:
    """`keep` must hold the releases of every node that may share these caches."""
    models = [model for kept in keep for model in kept.pins.models]
    found = node.remote(unused.weights)(
        hf_homes=[node.path(hf_home) for hf_home in hf_homes],
        commits=[model.commit for model in models],
        digests=list({file.blob for model in models for file in model.files}),
        folders=[layout.model_files for kept in keep for layout in kept.plan.layouts if layout.model_files],
    )
    return [Removable.model_validate(each) for each in found]


def unused_images(node: Node, keep: Sequence[Kept]) -> list[Removable]:
    kept = {each.pins.image.local_tag for each in keep if each.pins.image}
    in_use = {container["ImageID"] for container in node.docker(lambda api: api.containers(all=True))}
    found = []
    for image in node.docker(lambda api: api.images(_PINNED)):
        tags = (inspect_image(node, image["Id"]) or {}).get("RepoTags") or []
        spare = [tag for tag in tags if tag.startswith(_PINNED + ":") and tag not in kept]
        for tag in spare if image["Id"] not in in_use else ():
            # Another name keeps the bytes where they are.
            size = image["Size"] if spare == tags and tag == spare[0] else 0
            note = posixpath.join(notes_folder(node), layers_file(tag))
            what = "image " + tag.partition(":")[2].replace("-", ":")[:19]
            found.append(Removable(what=what, size=size, paths=(note,), image=tag))
    spools = node.remote(unused.spools)(spools_folder(node))
    what = "layers of an unfinished image transfer"
    return found + [Removable(what=what, size=size, paths=(path,)) for path, size in spools.items()]


def remove_unused(node: Node, removable: Removable) -> None:
    if image := removable.image:
        node.docker(lambda api: api.remove_image(image))
    if left := node.remote(unused.remove, timeout=None)(list(removable.paths), removable.repo):
        hint = "It is in use by another run, or belongs to another user."
        raise PreheatError(f"cannot remove {left[0]}", node=node.name, hint=hint)
