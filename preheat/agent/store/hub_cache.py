"""One repository in a Hugging Face cache, laid out as huggingface_hub lays it out."""

from __future__ import annotations

import contextlib
import glob
import hashlib
import os
import re
from typing import Any, TypedDict
from urllib.parse import quote

from preheat.agent.blobs.blob import Blob
from preheat.agent.calls import Failure
from preheat.agent.store.files import write_atomically

NOTES = ".preheat"
CLAIM = ".claim"
"""The end of a note's name, `COMMIT.NODE_ID.claim`, which says that a node uses that commit."""
DIGEST = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")


class ModelFile(TypedDict):
    path: str
    size: int
    blob: str


def stays_inside(path: str) -> bool:
    return "\0" not in path and all(part not in ("", ".", "..") for part in path.split("/"))


def folder_name(repo: str) -> str:
    return "models--" + repo.replace("/", "--")


def nas_folders(nas: str | None, repo: str) -> list[str]:
    """`nas` may be an HF_HOME, or the `hub` folder in one."""
    return [os.path.join(nas, hub, folder_name(repo)) for hub in ("hub", "")] if nas else []


def repo_folders(hf_home: str) -> list[str]:
    return sorted(glob.glob(os.path.join(glob.escape(hf_home), "hub", "models--*")))


class Snapshot:
    """A pinned model in one node's cache."""

    def __init__(self, model: dict[str, Any], hf_home: str, data_dir: str, nas: str | None = None) -> None:
        self.model = model
        self.repo = os.path.join(hf_home, "hub", folder_name(model["repo"]))
        self.folder = os.path.join(self.repo, "snapshots", model["commit"])
        self.notes = os.path.join(self.repo, NOTES)
        self.read_only = os.path.isdir(self.repo) and not os.access(self.repo, os.W_OK)
        if self.read_only:
            self.notes = os.path.join(
                data_dir, "verified", hashlib.sha256(self.repo.encode()).hexdigest()[:16]
            )
        self._nas = nas
        self.files = {file["path"]: self._blob(file) for file in model["files"]}

    def _blob(self, file: ModelFile) -> Blob:
        repo, commit, name, digest = self.model["repo"], self.model["commit"], file["path"], file["blob"]
        if not (stays_inside(name) and DIGEST.fullmatch(digest) and DIGEST.fullmatch(commit)):
            raise Failure(f"{repo} lists a file that would lie outside the cache: {name!r}")
        path, entry = os.path.join(self.repo, "blobs", digest), os.path.join(self.folder, name)
        # A cache that was copied with its links followed has real files in the snapshot.
        if not os.path.islink(entry) and os.path.isfile(entry) and not os.path.exists(path):
            path = entry
        copies = [
            os.path.join(folder, *inside)
            for folder in nas_folders(self._nas, repo)
            for inside in (("blobs", digest), ("snapshots", commit, name))
        ]
        url = f"/{repo}/resolve/{commit}/{quote(name)}"
        return Blob(digest, file["size"], f"{name} of {repo}", path, self.notes, url, copies)


def same_file(one: str, other: str) -> bool:
    with contextlib.suppress(OSError):
        return os.path.samefile(one, other)
    return False


def point_ref(repo: str, model: dict[str, Any]) -> None:
    """Let the model load offline by its name. A ref that exists stays, because others may load through it."""
    ref = model.get("requested") or "main"
    path = os.path.join(repo, "refs", ref)
    if stays_inside(ref) and not model["commit"].startswith(ref) and not os.path.exists(path):
        write_atomically(path, model["commit"].encode())
