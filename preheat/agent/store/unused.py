"""What preheat downloaded into a cache and no release needs."""

from __future__ import annotations

import contextlib
import glob
import os
from typing import Any, TypedDict

from preheat.agent.blobs.blob import Blob, read_json
from preheat.agent.calls import Call, operation
from preheat.agent.store import files
from preheat.agent.store.hub_cache import CLAIM, NOTES, folder_name, point_ref, repo_folders
from preheat.agent.store.turns import try_lock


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


class Needs(TypedDict):
    """What a cluster's records say of a cache, which other clusters may share."""

    commits: list[str]
    digests: list[str]
    by_repo: dict[str, list[str]]
    """Which of those are of each repo. A file that two repos have alike is in the cache twice."""
    folders: list[str]
    """For `model_mount`."""
    node_ids: list[str]
    once_used: list[str]
    """The commits of its past releases. Those of an earlier preheat were never claimed."""


def _claims(notes: str, node_ids: list[str]) -> tuple[dict[str, list[str]], set[str]]:
    """The cluster's own claims by commit, and the commits that others claim."""
    ours: dict[str, list[str]] = {}
    theirs = set()
    for path in _in(notes, "*" + CLAIM):
        commit, _, node_id = os.path.basename(path).removesuffix(CLAIM).partition(".")
        if node_id in node_ids:
            ours.setdefault(commit, []).append(path)
        else:
            theirs.add(commit)
    return ours, theirs


def _unused_in(repo: str, needs: Needs) -> list[Unused]:
    notes = os.path.join(repo, NOTES)
    claims, theirs = _claims(notes, needs["node_ids"])
    ours = {*claims, *needs["once_used"], *needs["commits"]} - theirs
    records = {os.path.basename(path).removesuffix(".pin"): read_json(path) for path in _in(notes, "*.pin")}
    paths, dropped = [], []
    for commit in sorted(ours & records.keys()):
        record = records[commit]
        paths += [
            each for each in record.get("folders", ()) if each not in needs["folders"] and os.path.isdir(each)
        ]
        if record.get("made") and commit not in needs["commits"]:
            dropped.append(commit)
            listed = (
                os.path.join(repo, "snapshots", commit, file["path"]) for file in record["pin"]["files"]
            )
            paths += [os.path.join(notes, commit + ".pin"), *listed]
        if record.get("made"):
            paths += [each for each in _spare_files(repo, record, needs["digests"]) if each not in paths]
    # What lies in no snapshot may be the part of another cluster's download that has arrived.
    downloading = bool(theirs - records.keys())
    blobs = [] if downloading else _unlinked_blobs(repo, set(paths), set(needs["digests"]))
    paths += [path for blob in blobs for path in (blob.path, blob.note)]
    partial = [] if downloading else _in(notes, "*.partial*")
    name = os.path.basename(repo).removeprefix("models--").replace("--", "/", 1)
    at = " at " + ", ".join(commit[:12] for commit in dropped) if dropped else ""
    spare = [path for commit, own in claims.items() if commit not in needs["commits"] for path in own]
    found = [
        (f"weights of {name}{at}", paths, sum(blob.size for blob in blobs)),
        (
            f"an unfinished download of {name}",
            partial,
            sum(os.stat(path).st_blocks * 512 for path in partial),
        ),
    ]
    if paths or partial:
        (paths or partial).extend(spare)
    elif theirs & (claims.keys() - set(needs["commits"])):
        found.append((f"this cluster's claim on weights of {name}, which another cluster uses", spare, 0))
    return [
        {"what": what, "paths": paths, "size": size, "repo": repo} for what, paths, size in found if paths
    ]


def _spare_files(repo: str, record: dict[str, Any], needed: list[str]) -> list[str]:
    """Releases may read different files of one commit, such as two quantisations."""
    pin, notes = record["pin"], os.path.join(repo, NOTES)
    folders = [os.path.join(repo, "snapshots", pin["commit"]), *record.get("folders", ())]
    spare = (
        os.path.join(folder, file["path"])
        for file in (*pin["files"], *pin.get("skipped", ()))
        if file["blob"] not in needed
        and read_json(os.path.join(notes, file["blob"] + ".note")).get("downloaded")
        for folder in folders
    )
    return list(filter(os.path.lexists, spare))


def _unlinked_blobs(repo: str, leaving: set[str], needed: set[str]) -> list[Blob]:
    staying = set(_under(os.path.join(repo, "snapshots"))) - leaving
    needed = needed | {os.path.basename(os.readlink(path)) for path in staying if os.path.islink(path)}
    return [b for b in _noted_blobs(repo) if b.digest not in needed and read_json(b.note).get("downloaded")]


@operation
def weights(call: Call, hf_homes: list[str], needs: Needs) -> list[Unused]:
    """What this cluster brought, no longer needs, and no other has claimed."""
    names: dict[str, set[str]] = {}
    for folder in (folder for hf_home in hf_homes for folder in repo_folders(hf_home)):
        names.setdefault(os.path.realpath(folder), set()).add(os.path.basename(folder).lower())
    return [
        found
        for repo in sorted(names)
        if not _busy(os.path.join(repo, NOTES))
        for found in _unused_in(repo, _of_repo(needs, names[repo]))
    ]


def _of_repo(needs: Needs, names: set[str]) -> Needs:
    """Links can give one folder several `names`."""
    own = {
        each
        for repo, pinned in needs["by_repo"].items()
        if folder_name(repo).lower() in names
        for each in pinned
    }
    narrowed = needs.copy()
    narrowed["commits"] = [each for each in needs["commits"] if each in own]
    narrowed["digests"] = [each for each in needs["digests"] if each in own]
    return narrowed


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
