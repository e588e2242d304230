"""Writing imported recipes: all of them or none, and over nothing that differs."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from preheat.errors import InputError
from preheat.spec.catalogue import RECIPE_FILE
from preheat.spec.folders import folder_files
from preheat.spec.importers.imported import Imported, folder_name
from preheat.spec.importers.recipe_text import recipe_text

State = Literal["written", "replaced", "unchanged"]


@dataclass(frozen=True)
class Saved:
    imported: Imported
    path: Path
    state: State


@dataclass(frozen=True)
class _File:
    path: Path
    contents: bytes
    executable: bool = False

    @property
    def state(self) -> State:
        if not os.path.lexists(self.path):
            return "written"
        return "unchanged" if self.path.read_bytes() == self.contents else "replaced"


def save(recipes: Sequence[Imported], out: Path, *, force: bool = False) -> list[Saved]:
    try:
        planned = [(imported, list(_files(imported, out))) for imported in recipes]
        files = [file for _, own in planned for file in own]
        _check_places(files, out)
        if not force and (differing := [str(file.path) for file in files if file.state == "replaced"]):
            raise InputError(
                "nothing was written, as the import would change:\n  " + "\n  ".join(differing),
                hint="Give another --out or --name, or --force to replace what is there.",
            )
        saved = [Saved(imported, own[0].path, _state(own)) for imported, own in planned]
        _write([file for file in files if file.state != "unchanged"], out)
    except OSError as error:
        raise InputError(f"cannot write {error.filename or out}: {error.strerror}") from None
    return saved


def _files(imported: Imported, out: Path) -> Iterator[_File]:
    folder = out / folder_name(imported.name)
    yield _File(folder / RECIPE_FILE, recipe_text(imported).encode())
    for name, source in imported.mods.items():
        for file in folder_files(source) if source.is_dir() else [source]:
            path = folder / "mods" / name / file.relative_to(source)
            yield _File(path, file.read_bytes(), bool(file.stat().st_mode & 0o100))


def _state(files: list[_File]) -> State:
    states = {file.state for file in files}
    return "replaced" if "replaced" in states else "written" if "written" in states else "unchanged"


def _check_places(files: list[_File], out: Path) -> None:
    contents_at: dict[Path, bytes] = {}
    for file in files:
        if contents_at.setdefault(file.path, file.contents) != file.contents:
            raise InputError(f"two recipes would be written to {file.path}", hint="Import them one by one.")
        if not Path(os.path.realpath(file.path)).is_relative_to(os.path.realpath(out)):
            raise InputError(f"{file.path} leads out of {out} through a link", hint="Remove the link.")
        for folder in file.path.parents:
            if os.path.lexists(folder) and not folder.is_dir():
                raise InputError(f"cannot write {file.path}: {folder} is not a folder")


def _write(files: list[_File], out: Path) -> None:
    """Everything is on the disk before anything is put in place, so a full disk changes nothing."""
    if not files:
        return
    out.mkdir(parents=True, exist_ok=True)
    staging = Path(tempfile.mkdtemp(prefix=".import-", dir=out))
    try:
        for number, file in enumerate(files):
            staged = staging / str(number)
            staged.touch(0o777 if file.executable else 0o666)
            staged.write_bytes(file.contents)
        for file in files:
            file.path.parent.mkdir(parents=True, exist_ok=True)
        for number, file in enumerate(files):
            (staging / str(number)).replace(file.path)
    finally:
        shutil.rmtree(staging)
