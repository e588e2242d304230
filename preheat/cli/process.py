"""The interpreter's settings for a command, most of whose time goes on imports, and its exit."""

from __future__ import annotations

import atexit
import contextlib
import gc
import os
import sys
import threading
from collections.abc import Callable
from typing import NoReturn

from preheat.cli import deferring

_STARTING_S = 3.0
_LAST_EVENTS_S = 10.0
# They register no form and no type of block with Prefect.
_WITHOUT_FORMS = (
    *("deploy", "prefetch", "plan", "doctor", "stop", "start", "rollback", "remove", "prune", "node", "eval"),
    *("status", "top", "logs", "history"),
)


def start_quickly(command: str) -> None:
    _favour_imports()
    # To find none, pydantic reads the metadata of every installed package.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")
    deferring.omit_httpx_command()
    deferring.defer(*deferring.BY_PARAMIKO)
    if command in _WITHOUT_FORMS:
        from preheat.spec.table import describe_fields

        describe_fields(False)
        deferring.defer(*deferring.BY_PREFECT)


def _favour_imports() -> None:
    usual_interval = sys.getswitchinterval()

    def settle() -> None:
        gc.freeze()
        gc.set_threshold(100_000)
        gc.enable()
        sys.setswitchinterval(usual_interval)

    # Imports make up to a million objects that live on, and collecting among them is wasted time.
    gc.disable()
    # Each step of an SSH handshake waits this long for the thread that is importing.
    sys.setswitchinterval(0.0005)
    _after(_STARTING_S, settle)


def run_and_exit(command: Callable[[], int]) -> NoReturn:
    """Threads are joined and exit handlers run as usual. Only the freeing of every object is left out."""
    codes: list[int] = []
    # The first to be registered is the last to run.
    atexit.register(lambda: codes and _leave(codes[0]))
    codes.append(command())
    _flush()
    # At exit Prefect sends its last events, and would retry each against a server that has gone.
    _after(_LAST_EVENTS_S, lambda: os._exit(codes[0]))
    sys.exit(codes[0])


def _leave(code: int) -> NoReturn:
    # Its handler may have been registered before ours.
    if logging := sys.modules.get("logging"):
        logging.shutdown()
    _flush()
    os._exit(code)


def _flush() -> None:
    for stream in filter(None, (sys.stdout, sys.stderr)):
        with contextlib.suppress(OSError, ValueError):
            stream.flush()


def _after(seconds: float, work: Callable[[], object]) -> None:
    timer = threading.Timer(seconds, work)
    timer.daemon = True
    timer.start()
