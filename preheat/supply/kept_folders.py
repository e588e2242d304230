"""A release's mods and build folder, kept with its record so that they outlive an edit and a prune."""

from __future__ import annotations

import base64
import contextlib
import io
import tarfile
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path

from preheat.errors import InputError
from preheat.nodes.node import Node
from preheat.spec.folders import folder_digest, folder_files, folder_tar, kept_folder
from preheat.spec.loading import LoadedRecipe
from preheat.state import ledger
from preheat.state.archive import FOLDERS, listings, write_folder
from preheat.state.records import Release

_LARGEST = 8_000_000
_DIGESTS = {"mods_dir": "mods_digest", "image_dir": "image_dir_digest"}


def keep_folders(nodes: Sequence[Node], release: Release) -> None:
    """Each is written once for each digest. One that is too large, or has changed already, is passed over."""
    service = release.plan.service
    for _, folder, digest in _folders(release.recipe):
        lacking = [node for node, names in listings(nodes, service, FOLDERS).items() if digest not in names]
        if lacking and _holds(folder, digest) and _size(folder) <= _LARGEST:
            text = base64.b64encode(zlib.compress(folder_tar(folder))).decode()
            write_folder(lacking, service, f"{FOLDERS}/{digest}", text)


def with_kept_folders(nodes: Sequence[Node], release: Release) -> LoadedRecipe:
    """Its recipe, with a copy from the nodes in place of each folder that this machine no longer has."""
    service, copies = release.replica_of or release.plan.service, {}
    for field, folder, digest in _folders(release.recipe):
        if not _holds(folder, digest) and (copy := _fetched(nodes, service, digest)):
            copies[field] = str(copy)
    return release.recipe.model_copy(update=copies)


def _folders(loaded: LoadedRecipe) -> Iterator[tuple[str, Path, str]]:
    for field, digest_field in _DIGESTS.items():
        if (folder := getattr(loaded, field)) and (digest := getattr(loaded, digest_field)):
            yield field, Path(folder), digest


def _holds(folder: Path, digest: str) -> bool:
    with contextlib.suppress(InputError):
        return folder.is_dir() and folder_digest(folder) == digest
    return False


def _size(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder_files(folder))


def _fetched(nodes: Sequence[Node], service: str, digest: str) -> Path | None:
    """A copy that is damaged gives way to another node's."""
    for node in nodes:
        for text in ledger.read_copies([node], service, f"{FOLDERS}/{digest}"):
            with contextlib.suppress(ValueError, zlib.error, tarfile.TarError, InputError):
                if (copy := kept_folder(_files(text))).name == digest:
                    return copy
    return None


def _files(text: str) -> Iterator[tuple[str, bytes, bool]]:
    with tarfile.open(fileobj=io.BytesIO(zlib.decompress(base64.b64decode(text)))) as archive:
        for entry in archive:
            if entry.isfile() and (file := archive.extractfile(entry)):
                yield entry.name, file.read(), bool(entry.mode & 0o100)
