"""Weights and images that preheat brought to a node, and that no release needs."""

from __future__ import annotations

import posixpath
from collections.abc import Iterable, Sequence
from typing import Protocol

from preheat.agent.store import files, records, unused
from preheat.errors import PreheatError
from preheat.nodes.node import Node
from preheat.planning.pins import Pins
from preheat.planning.plan import Plan
from preheat.record import Record
from preheat.supply.images.local import inspect_image, notes_folder, notes_of, spools_folder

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


def unused_weights(
    node: Node,
    keep: Sequence[Kept],
    hf_homes: Iterable[str],
    node_ids: Iterable[str] = (),
    past: Sequence[Kept] = (),
) -> list[Removable]:
    """`keep` must hold the releases of this node and of `node_ids`. What other nodes claim stays."""
    models = [model for kept in keep for model in kept.pins.models]
    ids = {*node_ids, node.remote(records.node_id)(node.data_dir)}
    by_repo: dict[str, list[str]] = {}
    for model in models:
        by_repo.setdefault(model.repo, []).extend([model.commit, *(file.blob for file in model.files)])
    needs = unused.Needs(
        by_repo=by_repo,
        commits=[model.commit for model in models],
        digests=list({file.blob for model in models for file in model.files}),
        folders=[layout.model_files for kept in keep for layout in kept.plan.layouts if layout.model_files],
        node_ids=list(filter(None, ids)),
        once_used=list({model.commit for each in past for model in each.pins.models}),
    )
    found = node.remote(unused.weights)([node.path(hf_home) for hf_home in hf_homes], needs)
    return [Removable.model_validate(each) for each in found]


def unused_images(node: Node, keep: Sequence[Kept], past: Sequence[Kept] = ()) -> list[Removable]:
    """Only those that were brought through this `data_dir`: another cluster may use the same Docker."""
    kept = {each.pins.image.local_tag for each in keep if each.pins.image}
    notes = set(node.remote(files.list_folder)(notes_folder(node)))
    # An earlier preheat left no note of an image that it built.
    made = {pin.local_tag for each in past if (pin := each.pins.image) and pin.source != "registry"}
    in_use = {container["ImageID"] for container in node.docker(lambda api: api.containers(all=True))}
    found = []
    for image in node.docker(lambda api: api.images(_PINNED)):
        tags = (inspect_image(node, image["Id"]) or {}).get("RepoTags") or []
        spare = [
            tag
            for tag in tags
            if tag.startswith(_PINNED + ":")
            and tag not in kept
            and (tag in made or notes & set(notes_of(tag)))
        ]
        for tag in spare if image["Id"] not in in_use else ():
            # Another name keeps the bytes where they are.
            size = image["Size"] if spare == tags and tag == spare[0] else 0
            paths = tuple(posixpath.join(notes_folder(node), name) for name in notes_of(tag))
            what = "image " + tag.partition(":")[2].replace("-", ":")[:19]
            found.append(Removable(what=what, size=size, paths=paths, image=tag))
    spools = node.remote(unused.spools)(spools_folder(node))
    if any(each.plan.allocation for each in keep):
        # Healing goes on during a prune, and may take up the transfer of an image that is kept.
        resumable = {each.pins.image.digest.removeprefix("sha256:") for each in keep if each.pins.image}
        spools = {path: size for path, size in spools.items() if posixpath.basename(path) not in resumable}
    what = "layers of an unfinished image transfer"
    return found + [Removable(what=what, size=size, paths=(path,)) for path, size in spools.items()]


def remove_unused(node: Node, removable: Removable) -> None:
    if image := removable.image:
        node.docker(lambda api: api.remove_image(image))
    if left := node.remote(unused.remove, timeout=None)(list(removable.paths), removable.repo):
        hint = "It is in use by another run, or belongs to another user."
        raise PreheatError(f"cannot remove {left[0]}", node=node.name, hint=hint)
