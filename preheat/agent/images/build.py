"""Building an image from a folder."""

from __future__ import annotations

import os
import shutil
import subprocess
import uuid

from preheat.agent.calls import Call, operation
from preheat.agent.child_process import child_process
from preheat.agent.store.files import unpack

_LONGEST_LINE = 2000


@operation
def run(call: Call, builds: str, tag: str) -> int:
    """The payload is the folder. Each line of output is an event, and the result is the exit code."""
    folder = os.path.join(builds, uuid.uuid4().hex)
    unpack(call, folder)
    try:
        with child_process(call, _command(folder, tag), stderr=subprocess.STDOUT, cwd=folder) as child:
            assert child.stdout
            while line := child.stdout.readline(_LONGEST_LINE):
                call.emit(line.decode(errors="replace").rstrip().rpartition("\r")[2])
            return child.wait()
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _command(folder: str, tag: str) -> list[str]:
    script = os.path.join(folder, "build.sh")
    if not os.path.isfile(script):
        return ["docker", "build", "--network", "host", "--tag", tag, "."]
    with open(script, "rb") as file:
        names_its_shell = file.read(2) == b"#!"
    return ["./build.sh"] if names_its_shell and os.access(script, os.X_OK) else ["bash", "build.sh"]
