"""Where preheat keeps its own files on the controller."""

import os
from pathlib import Path


def preheat_home() -> Path:
    if chosen := os.environ.get("PREHEAT_HOME"):
        return Path(chosen).expanduser().absolute()
    return Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local" / "share") / "preheat"
