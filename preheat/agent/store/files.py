"""Small files on a node, written so that a crash leaves the old contents or the new."""

from __future__ import annotations

import base64
import contextlib
import errno
import glob
import io
import os
import shutil
import tarfile
import tempfile
from collections.abc import Callable

from preheat.agent.calls import Call, operation

_RESERVE = 2 << 20


def write_atomically(path: str, data: bytes, mode: int = 0o644, durable: bool = True) -> None:
    folder = os.path.dirname(path)
    os.makedirs(folder, exist_ok=True)
    handle, scratch = tempfile.mkstemp(dir=folder, prefix=".writing-")
    try:
        with os.fdopen(handle, "wb") as file:
            file.write(data)
            os.fchmod(handle, mode)
            if durable:
                file.flush()
                os.fsync(handle)
        os.replace(scratch, path)
    except BaseException as error:
        with contextlib.suppress(OSError):
            os.unlink(scratch)
        if isinstance(error, OSError):
            error.filename = path
        raise


def tree_size(path: str) -> int:
    """Bytes under a folder, skipping what this user may not read."""
    total = 0
    for folder, _, names in os.walk(path):
        for name in names:
            with contextlib.suppress(OSError):
                total += os.lstat(os.path.join(folder, name)).st_size
    return total


@operation
def write(call: Call, path: str, mode: int = 0o644, durable: bool = True) -> None:
    write_atomically(path, call.payload, mode, durable)


def drawing_on(reserve: str, write: Callable[[], object]) -> None:
    """`reserve` is a file that holds some room. On a full disk it is removed, and the write is repeated."""
    try:
        write()
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT) or not os.path.exists(reserve):
            raise
        os.unlink(reserve)
        write()


@operation
def write_record(call: Call, path: str, reserve: str) -> None:
    """It keeps a reserve, so that a disk which fills can still record a rollback."""
    drawing_on(reserve, lambda: write_atomically(path, call.payload))
    if not os.path.exists(reserve) and shutil.disk_usage(path).free > 4 * _RESERVE:
        with contextlib.suppress(OSError):
            # Random, because a filesystem may compress zeros to nothing.
            write_atomically(reserve, os.urandom(_RESERVE), durable=False)


@operation
def read(call: Call, root: str, pattern: str) -> dict[str, str]:
    """The text of each file under `root` that matches, by its path from there."""
    found = {}
    for path in sorted(glob.glob(os.path.join(glob.escape(root), pattern))):
        with contextlib.suppress(FileNotFoundError), open(path, encoding="utf-8", errors="replace") as file:
            found[os.path.relpath(path, root)] = file.read()
    return found


@operation
def list_folder(call: Call, path: str) -> list[str]:
    return sorted(os.listdir(path)) if os.path.isdir(path) else []


@operation
def sizes(call: Call, paths: list[str]) -> list[int]:
    return [tree_size(path) for path in paths]


@operation
def make_folders(call: Call, paths: list[str]) -> None:
    """Docker would make a missing mount as root, and the SSH user could never clean it."""
    for path in paths:
        if not os.path.exists(path):
            os.makedirs(path, exist_ok=True)


@operation
def remove(call: Call, paths: list[str]) -> list[str]:
    """Remove files and folders. Returns those that this user could not."""
    for path in paths:
        if os.path.isdir(path) and not os.path.islink(path):
            shutil.rmtree(path, ignore_errors=True)
        else:
            with contextlib.suppress(OSError):
                os.unlink(path)
    return [path for path in paths if os.path.lexists(path)]


@operation
def pack(call: Call, path: str) -> str | None:
    """The folder as a tar in base64, for `unpack` on another node. None if there is none."""
    if not os.path.isdir(path):
        return None
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        archive.add(path, ".")
    return base64.b64encode(packed.getvalue()).decode()


@operation
def unpack(call: Call, path: str) -> None:
    """Make the folder `path`, whole or not at all, from the tar that the controller packed."""
    if os.path.isdir(path):
        return
    os.makedirs(os.path.dirname(path), exist_ok=True)
    scratch = tempfile.mkdtemp(dir=os.path.dirname(path), prefix=".writing-")
    try:
        with tarfile.open(fileobj=io.BytesIO(call.payload)) as archive:
            archive.extraction_filter = getattr(tarfile, "tar_filter", None)
            archive.extractall(scratch)
        os.chmod(scratch, 0o755)
        os.rename(scratch, path)
    except OSError:
        # On a shared filesystem another node may have been first.
        if not os.path.isdir(path):
            raise
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
