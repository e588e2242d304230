"""`python -m PACKAGE FOLDER` runs the proxy."""

from __future__ import annotations

import argparse
import asyncio
import contextlib
import gc
import logging
import os
import resource
import sys
from pathlib import Path

import prometheus_client
from aiohttp.http import HttpProcessingError

from .loop import Loop
from .process import CannotStart, Process


def main() -> None:
    parser = argparse.ArgumentParser(description="preheat's gateway: one URL for every model.")
    parser.add_argument("folder", type=Path, help="holds its settings, routes and keys")
    parser.add_argument("--instance", default=os.urandom(6).hex(), help="a name that outlives a restart")
    arguments = parser.parse_args()
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("aiohttp.server").addFilter(_is_our_fault)
    prometheus_client.disable_created_metrics()  # type: ignore[no-untyped-call]
    _raise_file_limit()
    # With thousands of streams, each full collection is a pause in all of them.
    gc.freeze()
    gc.set_threshold(20_000)
    try:
        with asyncio.Runner(loop_factory=Loop) as runner:
            runner.run(Process(arguments.folder, arguments.instance).run())
    except CannotStart as error:
        sys.exit(f"The gateway {error}")


def _is_our_fault(record: logging.LogRecord) -> bool:
    """aiohttp logs a malformed request with the line at fault, which may hold a key."""
    return not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError))


def _raise_file_limit() -> None:
    """A stream takes two descriptors. macOS has no hard limit, but refuses more than 10,240."""
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (10_240 if hard == resource.RLIM_INFINITY else hard, hard))


if __name__ == "__main__":
    main()
