"""What a cache can say about a model when the Hub cannot be asked."""

from __future__ import annotations

import contextlib
import glob
import hashlib
import os
from typing import Any, TypedDict

from preheat.agent.blobs.blob import CHUNK, read_json
from preheat.agent.calls import Call, operation
from preheat.agent.store.hub_cache import DIGEST, NOTES, ModelFile, folder_name, nas_folders, stays_inside

_WEIGHTS = (".safetensors", ".bin", ".pt", ".pth", ".gguf", ".npz")


class Cached(TypedDict):
    commit: str
    files: list[ModelFile]
    when: float


@operation
def find(call: Call, hf_home: str, nas: str | None, repo: str, revision: str | None) -> Cached | None:
    """The newest whole snapshot of that revision: its commit, its files and its age."""
    for folder in (os.path.join(hf_home, "hub", folder_name(repo)), *nas_folders(nas, repo)):
        for when, commit in sorted(_candidates(folder, revision), reverse=True):
            pin = read_json(os.path.join(folder, NOTES, commit + ".pin")).get("pin")
            files = pin["files"] + pin.get("skipped", []) if pin else _listed(call, folder, commit)
            if files:
                return {"commit": commit, "files": files, "when": when}
    return None


def _candidates(folder: str, revision: str | None) -> list[tuple[float, str]]:
    found, ref = [], revision or "main"
    for path in glob.glob(os.path.join(glob.escape(folder), NOTES, "*.pin")):
        pin = read_json(path).get("pin")
        if pin and (pin.get("requested") or "main") == ref:
            found.append((os.path.getmtime(path), pin["commit"]))
    path = os.path.join(folder, "refs", ref)
    if stays_inside(ref) and os.path.isfile(path):
        with open(path, encoding="ascii", errors="replace") as file:
            found.append((os.path.getmtime(path), file.read(100).strip()))
    with contextlib.suppress(OSError):
        commits = os.listdir(os.path.join(folder, "snapshots"))
        # A download by commit writes no ref.
        alone = not revision and not found and len(commits) == 1
        found += [(0.0, commit) for commit in commits if alone or (len(ref) >= 7 and commit.startswith(ref))]
    return [(when, commit) for when, commit in found if DIGEST.fullmatch(commit)]


def _listed(call: Call, folder: str, commit: str) -> list[ModelFile]:
    snapshot = os.path.join(folder, "snapshots", commit)
    paths = [os.path.join(parent, name) for parent, _, names in os.walk(snapshot) for name in names]
    if not all(map(os.path.isfile, paths)) or not any(path.endswith(_WEIGHTS) for path in paths):
        return []
    if not _has_every_shard(snapshot):
        return []
    tree = read_json(os.path.join(folder, "trees", commit + ".json")).get("files", {})
    return [_describe(call, path, os.path.relpath(path, snapshot), tree) for path in sorted(paths)]


def _has_every_shard(snapshot: str) -> bool:
    indexes = [read_json(path) for path in glob.glob(os.path.join(glob.escape(snapshot), "*.index.json"))]
    whole = [
        all(os.path.exists(os.path.join(snapshot, shard)) for shard in set(index["weight_map"].values()))
        for index in indexes
        if "weight_map" in index
    ]
    return any(whole) or not whole


def _describe(call: Call, path: str, name: str, tree: dict[str, Any]) -> ModelFile:
    if entry := tree.get(name):
        return {"path": name, "size": entry["size"], "blob": entry.get("lfs_sha256") or entry["blob_id"]}
    digest = os.path.basename(os.readlink(path)) if os.path.islink(path) else ""
    if not DIGEST.fullmatch(digest):
        call.emit({"text": f"hashing {name}"})
        hasher = hashlib.sha256()
        with open(path, "rb") as file:
            while not call.cancelled.is_set() and (data := file.read(CHUNK)):
                hasher.update(data)
        digest = hasher.hexdigest()
    return {"path": name, "size": os.path.getsize(path), "blob": digest}
