"""Whether paths on a node exist, can be written and have room. Nothing is written to find out."""

from __future__ import annotations

import glob
import os
import shutil
from typing import TypedDict

from preheat.agent.calls import Call, operation
from preheat.agent.facts.occupants import user_name


class Place(TypedDict):
    path: str
    nearest: str
    folder: bool
    hidden: bool
    writable: bool
    read_only: bool
    owner: str
    user: str
    device: int
    mount: str
    free_bytes: int | None


@operation
def describe(call: Call, paths: list[str]) -> list[Place]:
    return [_place(path) for path in paths]


@operation
def weight_files(call: Call, folder: str) -> dict[str, int]:
    paths = glob.glob(os.path.join(glob.escape(folder), "*"))
    return {os.path.basename(path): os.path.getsize(path) for path in paths if os.path.isfile(path)}


@operation
def has_command(call: Call, name: str, path: str | None) -> bool:
    return shutil.which(os.path.expanduser(name), path=path) is not None


def _place(path: str) -> Place:
    nearest = path
    while not os.path.exists(nearest):
        nearest = os.path.dirname(nearest)
    status, disk = os.stat(nearest), os.statvfs(nearest)
    mount = os.path.realpath(nearest)
    while not os.path.ismount(mount):
        mount = os.path.dirname(mount)
    folder = os.path.isdir(nearest)
    return {
        "path": path,
        "nearest": nearest,
        "folder": folder,
        "hidden": nearest != path and folder and not os.access(nearest, os.X_OK),
        "writable": folder and os.access(nearest, os.W_OK | os.X_OK),
        "read_only": bool(disk.f_flag & os.ST_RDONLY),
        "owner": user_name(status.st_uid),
        "user": user_name(os.getuid()),
        "device": status.st_dev,
        "mount": mount,
        # Some network and FUSE filesystems report no size at all.
        "free_bytes": disk.f_bavail * disk.f_frsize if disk.f_blocks else None,
    }
