"""The files of weights that a release's ranks load on one node."""

from __future__ import annotations

import posixpath
from collections.abc import Mapping, Sequence

from preheat.agent.facts import paths
from preheat.engines import Engine, engine_or_defaults
from preheat.engines.companions import Kind
from preheat.engines.protocol import ModelUse
from preheat.engines.weight_files import load_formats
from preheat.nodes.node import Node
from preheat.planning.models import located, snapshot_path
from preheat.planning.plan import Mount, Weights
from preheat.planning.storage import on_host
from preheat.planning.topology import divisions
from preheat.spec.flags import Flags
from preheat.state.records import Release

_FORMATS = (".safetensors", ".bin", ".pt", ".gguf")
_ASKED_FOR = {"pt": (".pt", ".bin"), "npcache": (".bin",), "gguf": (".gguf",)}
_READ_NO_FILES = {"dummy", "remote", "remote_instance"}


def loaded_files(node: Node, release: Release) -> dict[str, int]:
    """Each one's size, by its path on the node: the model, its drafts and its adapters."""
    plan, flags = release.plan, flags_of(release)
    engine, layout = engine_or_defaults(plan.engine), plan.layout(node.name)
    found: dict[str, int] = {}
    for number, pin in enumerate(release.pins.models):
        snapshot = snapshot_path(layout.hf_home, Weights(repo=pin.repo, revision=pin.commit))
        folder = node.path(layout.model_files if layout.model_files and number == 0 else snapshot)
        sizes = {file.path: file.size for file in pin.files}
        found |= {f"{folder}/{name}": size for name, size in loaded_among(sizes, engine, flags).items()}
    for path in filter(None, (layout.model_path, *_named_paths(node, release, engine, flags))):
        found |= _at(node, node.path(path), engine, flags)
    return found


def flags_of(release: Release) -> tuple[Flags, ...]:
    """The recipe's, once for each group of ranks."""
    return tuple(division.structure.flags for division in divisions(release.recipe.recipe))


def loaded_among(sizes: Mapping[str, int], engine: Engine, flags: Sequence[Flags]) -> dict[str, int]:
    """Of one model's files. An engine loads a single format, and only from the top of the folder."""
    formats = load_formats(flags)
    if formats and formats <= _READ_NO_FILES:
        return {}
    if parts := {name: size for name, size in sizes.items() if engine.weight_parts(name)}:
        return parts
    for suffix in (*(suffix for name in sorted(formats) for suffix in _ASKED_FOR.get(name, ())), *_FORMATS):
        if found := {name: size for name, size in sizes.items() if name.endswith(suffix) and "/" not in name}:
            return found
    return {}


def _at(node: Node, path: str, engine: Engine, flags: tuple[Flags, ...]) -> dict[str, int]:
    """`path` is a model's folder, or a file of weights."""
    listed = node.remote(paths.weight_files)
    if sizes := listed(path):
        unread = _unread(sizes, engine, flags)
        kept = loaded_among({name: sizes[name] for name in sizes if name not in unread}, engine, flags)
        return {f"{path}/{name}": size for name, size in kept.items()}
    folder = posixpath.dirname(path)
    beside = {posixpath.join(folder, name): size for name, size in listed(folder).items()}
    return {part: beside[part] for part in engine.weight_parts(path) or (path,) if part in beside}


def _unread(sizes: Mapping[str, int], engine: Engine, flags: tuple[Flags, ...]) -> set[str]:
    try:
        return engine.unread_files(list(sizes), ModelUse(None, flags, "", True))
    except ValueError:
        return set(sizes)


def _named_paths(node: Node, release: Release, engine: Engine, flags: Sequence[Flags]) -> list[str]:
    """The drafts and adapters that `args` give as paths, which may lie under one of the recipe's mounts."""
    ranks = (rank for rank in release.plan.ranks if rank.node == node.name)
    # The mounts of a rank that is a process have lost the paths that `args` use.
    extra = (Mount(host=each.host, container=each.container) for each in release.recipe.recipe.extra_mounts)
    mounts, found = (*extra, *(mount for rank in ranks for mount in rank.mounts)), []

    def note(name: str, revision: str | None, kind: Kind | None) -> None:
        if kind != "tokenizer" and name.startswith(("/", "~/")):
            found.append(on_host(name, mounts) if mounts else name)

    for each in flags:
        located(engine, each, note)
    return list(dict.fromkeys(found))
