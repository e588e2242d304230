"""Which run of a daemon is the present one."""

from __future__ import annotations

import glob
import os

from preheat.agent.calls import Call, operation
from preheat.agent.facts.network import text_of


@operation
def instances(call: Call, name: str) -> list[str]:
    """The pid and start time of each process of this name. Docker's API does not say when it started."""
    found = []
    for folder in glob.glob("/proc/[0-9]*"):
        head, _, tail = text_of(folder, "stat").rpartition(")")
        fields = tail.split()
        if head.partition("(")[2] == name and fields[0] != "Z":
            found.append(f"{os.path.basename(folder)}@{fields[19]}")
    return found
