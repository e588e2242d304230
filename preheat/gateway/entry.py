"""The script that a node runs, beside the proxy's code. An image that is too old must fail now, not later."""

import re
import runpy
import sys
from importlib import metadata

PACKAGE = "preheat_gateway"
NEEDS = {"Python": (3, 11), "aiohttp": (3, 12), "prometheus_client": (0, 20), "uvloop": (0, 19)}


def _version(name: str) -> str:
    try:
        return sys.version.split()[0] if name == "Python" else metadata.version(name)
    except metadata.PackageNotFoundError:
        return "none"


def main() -> None:
    lacking = [
        f"{name} {least[0]}.{least[1]} or newer (it has {_version(name)})"
        for name, least in NEEDS.items()
        if tuple(map(int, re.findall(r"\d+", _version(name))[:2])) < least
    ]
    if lacking:
        sys.exit(f"it needs {', '.join(lacking)}")
    runpy.run_module(PACKAGE, run_name="__main__")


if __name__ == "__main__":
    main()
