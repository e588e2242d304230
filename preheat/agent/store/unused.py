"""What preheat downloaded into a cache and no release needs."""

from __future__ import annotations

import contextlib
import glob
import os
from typing import TypedDict

from preheat.agent.blobs.blob import Blob, read_json
from preheat.agent.blobs.share import try_lock
from preheat.agent.calls import Call, operation
from preheat.agent.store import files
from preheat.agent.store.hub_cache import NOTES, point_ref, repo_folders


class Unused(TypedDict):
    what: str
    paths: list[str]
    size: int
    repo: str


def _in(folder: str, pattern: str) -> list[str]:
    return sorted(glob.glob(os.path.join(glob.escape(folder), pattern)))


def _under(folder: str) -> list[str]:
    return [os.path.join(parent, name) for parent, _, names in os.walk(folder) for name in names]


def _busy(notes: str) -> bool:
    with contextlib.suppress(OSError), open(os.path.join(notes, "lock"), "r+b") as file:
        return not try_lock(file.fileno())
    return False


def _noted_blobs(repo: str) -> list[Blob]:
    notes, blobs = os.path.join(repo, NOTES), []
    for note in _in(notes, "*.note"):
        digest = os.path.basename(note).removesuffix(".note")
        path = os.path.join(repo, "blobs", digest)
        with contextlib.suppress(OSError):
            blobs.append(Blob(digest, os.path.getsize(path), digest, path, notes))
    return blobs


def _unused_in(repo: str, commits: set[str], digests: set[str], folders: set[str]) -> list[Unused]:
    paths, dropped = [], []
    for path in _in(os.path.join(repo, NOTES), "*.pin"):
        record = read_json(path)
        paths += [
            folder for folder in record.get("folders", ()) if folder not in folders and os.path.isdir(folder)
        ]
        if record.get("made") and (pin := record["pin"])["commit"] not in commits:
            dropped.append(pin["commit"])
            paths += [
                path,
                *(os.path.join(repo, "snapshots", pin["commit"], f["path"]) for f in pin["files"]),
            ]
    staying = set(_under(os.path.join(repo, "snapshots"))) - set(paths)
    needed = digests | {os.path.basename(os.readlink(path)) for path in staying if os.path.islink(path)}
    blobs = [b for b in _noted_blobs(repo) if b.digest not in needed and read_json(b.note).get("downloaded")]
    paths += [path for blob in blobs for path in (blob.path, blob.note)]
    name = os.path.basename(repo).removeprefix("models--").replace("--", "/", 1)
    at = " at " + ", ".join(commit[:12] for commit in dropped) if dropped else ""
    partial = _in(os.path.join(repo, NOTES), "*.partial*")
    found = [
        (f"weights of {name}{at}", paths, sum(blob.size for blob in blobs)),
        (
            f"an unfinished download of {name}",
            partial,
            sum(os.stat(path).st_blocks * 512 for path in partial),
        ),
    ]
    return [
        {"what": what, "paths": paths, "size": size, "repo": repo} for what, paths, size in found if paths
    ]


@operation
def weights(
    call: Call, hf_homes: list[str], commits: list[str], digests: list[str], folders: list[str]
) -> list[Unused]:
    """All but the given commits, blobs and `model_mount` folders."""
    repos = sorted({os.path.realpath(repo) for hf_home in hf_homes for repo in repo_folders(hf_home)})
    return [
        found
        for repo in repos
        if not _busy(os.path.join(repo, NOTES))
        for found in _unused_in(repo, set(commits), set(digests), set(folders))
    ]


@operation
def spools(call: Call, root: str) -> dict[str, int]:
    """Layers that a failed run left, by folder."""
    return {folder: files.tree_size(folder) for folder in _in(root, "*") if not _busy(folder)}


@operation
def remove(call: Call, paths: list[str], repo: str | None) -> list[str]:
    """Returns the paths that are still there."""
    if repo is None:
        return files.remove(call, paths)
    if _busy(os.path.join(repo, NOTES)):
        return paths
    verified = [blob for blob in _noted_blobs(repo) if blob.is_verified()]
    left = files.remove(call, paths)
    # Removing a hard link moves the change time of the blob that stays.
    for blob in verified:
        if blob.is_present() and not blob.is_verified():
            blob.remember()
    _tidy(
        call, repo, {os.path.basename(path).removesuffix(".pin") for path in paths if path.endswith(".pin")}
    )
    return left


def _tidy(call: Call, repo: str, dropped: set[str]) -> None:
    for ref in _under(os.path.join(repo, "refs")):
        with open(ref, encoding="ascii", errors="replace") as file:
            if file.read(100) in dropped:
                os.unlink(ref)
    notes = os.path.join(repo, NOTES)
    for path in sorted(_in(notes, "*.pin"), key=os.path.getmtime, reverse=True):
        if pin := read_json(path).get("pin"):
            point_ref(repo, pin)
    if _under(repo) == [os.path.join(notes, "lock")]:
        files.remove(call, [notes])
    for folder, _, _ in os.walk(repo, topdown=False):
        with contextlib.suppress(OSError):
            os.rmdir(folder)
