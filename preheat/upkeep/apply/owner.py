"""Which serve file this is, wherever it has been checked out."""

from __future__ import annotations

import hashlib
import os
import re
import socket
import subprocess
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from uuid import uuid4

from preheat.spec.serve_file import ServeFile

_SCHEME_AND_LOGIN = re.compile(r"^([a-z][a-z0-9+]*://)?([^/]*@)?")


@dataclass(frozen=True)
class Owner:
    identity: str
    """Its `name`. Any number of files may keep the default one, so such a file is known by where it is."""
    places: tuple[str, ...]
    """Its path on this machine, after its path in a git repository if it is tracked in one."""

    @classmethod
    def of(cls, config: ServeFile, path: Path) -> Owner:
        real = Path(os.path.realpath(path))
        # What comes through a pipe is another file each time.
        piped = not real.is_file() or os.path.abspath(path).startswith(("/dev/", "/proc/"))
        local = f"{socket.gethostname()}:{real}"
        places = (f"a pipe ({uuid4().hex[:8]})",) if piped else (*filter(None, [_in_git(real)]), local)
        is_named = config.name != ServeFile.model_fields["name"].default
        return cls(f"the file named {config.name}" if is_named else places[0], places)

    @property
    def key(self) -> str:
        return hashlib.sha256(os.fsencode(self.identity)).hexdigest()[:16]


def _in_git(path: Path) -> str | None:
    """A repository that has no remote is known by its folder, which is what its clones have for one."""
    tracked = _git(path.parent, "--literal-pathspecs", "ls-files", "-z", "--full-name", "--", path.name)
    if not tracked:
        return None
    remote = _git(path.parent, "remote", "get-url", "origin") or _git(
        path.parent, "rev-parse", "--show-toplevel"
    )
    return f"{repository_name(remote)}:{tracked}" if remote else None


def repository_name(remote: str) -> str:
    """The same over SSH and HTTPS, and without any token that the URL holds."""
    bare = remote if remote.startswith("/") else _SCHEME_AND_LOGIN.sub("", remote, count=1)
    bare = bare.rstrip("/").removesuffix(".git").rstrip("/")
    if bare.startswith("/"):
        return f"{socket.gethostname()}:{os.path.realpath(bare)}"
    return re.sub(r":(\d+/)?" if "://" in remote else ":/?", "/", bare, count=1)


def _git(folder: Path, *words: str) -> str | None:
    # In a git hook these name the repository of the hook, whatever the folder.
    env = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    with suppress(OSError, subprocess.SubprocessError):
        done = subprocess.run(
            ["git", *words], cwd=folder, env=env, capture_output=True, timeout=30, check=True
        )
        return done.stdout.decode(errors="replace").strip("\0\n")
    return None
