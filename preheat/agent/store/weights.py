"""A plan's weights on this node: what is missing, and the links that make blobs a snapshot."""

from __future__ import annotations

import contextlib
import errno
import json
import os
import shutil
import socket
import uuid
from collections.abc import Callable
from typing import Any, TypedDict

from preheat.agent.blobs.arrival import HELD, Arrival
from preheat.agent.blobs.blob import Blob, BlobFields, read_json, uncache
from preheat.agent.blobs.checking import check
from preheat.agent.calls import Call, Failure, operation
from preheat.agent.store.files import write_atomically
from preheat.agent.store.hub_cache import CLAIM, Snapshot, point_ref, same_file
from preheat.agent.store.records import id_of


class Wanted(TypedDict):
    """A plan's models, and where they go on this node."""

    models: list[dict[str, Any]]
    hf_home: str
    data_dir: str
    nas: str | None
    model_files: str | None
    model_path: str | None


class Missing(TypedDict):
    missing: int
    unverified: int


def _snapshots(wanted: Wanted) -> list[Snapshot]:
    return [
        Snapshot(model, wanted["hf_home"], wanted["data_dir"], wanted["nas"]) for model in wanted["models"]
    ]


def _blobs(wanted: Wanted) -> list[Blob]:
    """Each content once. Other repositories that hold it get a hard link."""
    found: dict[str, Blob] = {}
    for snapshot in _snapshots(wanted):
        for blob in snapshot.files.values():
            found.setdefault(blob.digest, blob)
    return list(found.values())


@operation
def survey(call: Call, wanted: Wanted) -> Missing:
    """Bytes that are not here, and how many files need fetching or hashing. Reads no weights."""
    unverified = [blob for blob in _blobs(wanted) if not blob.is_verified()]
    missing = 0
    for blob in unverified:
        if not blob.is_present():
            arrival = Arrival(blob)
            arrival.resume()
            missing += blob.size - arrival.received
    return {"missing": missing, "unverified": len(unverified)}


@operation
def blobs(call: Call, wanted: Wanted) -> list[BlobFields]:
    return [blob.fields for blob in _blobs(wanted)]


@operation
def claim(call: Call, wanted: Wanted) -> None:
    """A cache that cannot take the note has nothing to lose by it, or will refuse the weights too."""
    node_id = id_of(wanted["data_dir"], create=True)
    for snapshot in _snapshots(wanted) if node_id else ():
        path = os.path.join(snapshot.notes, f"{snapshot.model['commit']}.{node_id}{CLAIM}")
        with contextlib.suppress(OSError):
            if not os.path.exists(path):
                write_atomically(path, socket.gethostname().encode())


@operation
def exist(call: Call, paths: list[str]) -> list[bool]:
    return [os.path.exists(path) for path in paths]


@operation
def assemble(call: Call, wanted: Wanted) -> None:
    """Make snapshots of the verified blobs. Raises if any is missing or damaged."""
    _check_model_path(wanted["model_path"])
    arrivals = {blob.digest: Arrival(blob) for blob in _blobs(wanted)}
    damaged = check(call, list(arrivals.values()))
    if bad := [arrival for arrival in arrivals.values() if arrival.state != HELD]:
        others = f", and {len(bad) - 1} more files are missing or changed" if bad[1:] else ""
        state = "has changed" if bad[0] in damaged or os.path.exists(bad[0].blob.path) else "is missing"
        raise Failure(f"{bad[0].blob.name} {state}{others}", kind="damaged")
    claim(call, wanted)
    for number, snapshot in enumerate(_snapshots(wanted)):
        _record(snapshot, wanted["model_files"] if number == 0 else None)
        for name, blob in snapshot.files.items():
            first = arrivals[blob.digest].blob
            if blob.path != first.path and not blob.is_verified():
                new = not os.path.lexists(blob.path)
                _mirror(call, first, blob.path)
                blob.remember(downloaded=new)
            _link(blob, os.path.join(snapshot.folder, name))
            if number == 0 and wanted["model_files"]:
                _mirror(call, blob, os.path.join(wanted["model_files"], name))
        with contextlib.suppress(OSError if snapshot.read_only else PermissionError):
            point_ref(snapshot.repo, snapshot.model)


@operation
def drop_pages(call: Call, wanted: Wanted) -> None:
    for blob in _blobs(wanted):
        uncache(blob.path)
    for top in filter(None, (wanted["model_path"], wanted["model_files"])):
        uncache(top)
        for folder, _, names in os.walk(top):
            for name in names:
                if os.path.isfile(path := os.path.join(folder, name)):
                    uncache(path)


def _check_model_path(path: str | None) -> None:
    if path is None or os.path.isfile(path):
        return
    hint = "A model given as a path is not copied: put it on every node, or name a Hub repository."
    if not os.path.isdir(path) or not (names := sorted(os.listdir(path))):
        raise Failure(f"there is no model at {path}", hint)
    if dangling := [name for name in names if not os.path.exists(os.path.join(path, name))]:
        raise Failure(f"{len(dangling)} links in {path} lead nowhere, such as {dangling[0]}", hint)


def _replace(path: str, make: Callable[[str], object]) -> None:
    os.makedirs(os.path.dirname(path), exist_ok=True)
    scratch = os.path.join(os.path.dirname(path), ".writing-" + uuid.uuid4().hex)
    try:
        make(scratch)
        os.replace(scratch, path)
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(scratch)


def _link(blob: Blob, entry: str) -> None:
    if not same_file(blob.path, entry):
        _replace(
            entry, lambda scratch: os.symlink(os.path.relpath(blob.path, os.path.dirname(entry)), scratch)
        )


def _mirror(call: Call, blob: Blob, path: str) -> None:
    """A real file with the blob's contents: a hard link, or a copy where none can be made."""

    def make(scratch: str) -> None:
        try:
            os.link(os.path.realpath(blob.path), scratch)
        except OSError as error:
            if error.errno not in (errno.EXDEV, errno.EPERM, errno.EMLINK, errno.ENOTSUP):
                raise
            call.emit({"text": f"copying {blob.name}"})
            shutil.copy2(blob.path, scratch)

    with contextlib.suppress(FileNotFoundError):
        ours, theirs = os.stat(blob.path), os.lstat(path)
        if (ours.st_size, ours.st_mtime_ns) == (theirs.st_size, theirs.st_mtime_ns):
            return
    _replace(path, make)
    # A new link moves the change time.
    blob.remember()


def _record(snapshot: Snapshot, model_files: str | None) -> None:
    """What was pinned, for a day when the Hub is down, and for pruning."""
    model = snapshot.model
    path = os.path.join(snapshot.notes, model["commit"] + ".pin")
    earlier = read_json(path)
    record = {
        "pin": model,
        "made": earlier.get("made", not os.path.isdir(snapshot.folder)),
        "folders": sorted({*earlier.get("folders", ()), *filter(None, [model_files])}),
    }
    if record != earlier:
        write_atomically(path, json.dumps(record).encode())
