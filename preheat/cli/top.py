"""`preheat top`."""

from __future__ import annotations

import itertools
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from json import dumps
from typing import Annotated

from cyclopts import Parameter
from rich.text import Text

from preheat.cli.columns import terminal_width
from preheat.cli.options import ClusterOption, JsonOption
from preheat.cli.output import out, print_json
from preheat.cli.top_view import frame, full_screen
from preheat.errors import InputError
from preheat.server.connecting import connect
from preheat.state.status import Status
from preheat.state.status.monitor import Monitor

_SHORTEST_S, _LONGEST_S = 0.5, 3600


def top(
    *,
    cluster: ClusterOption,
    json: JsonOption = False,
    interval: Annotated[float, Parameter(help="Seconds between two updates.")] = 2,
    count: Annotated[
        int | None,
        Parameter(
            help="Print this many updates, one below another, and end. 0 never ends. Without a terminal: 1."
        ),
    ] = None,
) -> int:
    """Show the load on each service and node, live. It exits with 1 if no node answered the last update."""
    if not _SHORTEST_S <= interval <= _LONGEST_S:
        raise InputError(f"--interval: {interval:g} should be from {_SHORTEST_S} to {_LONGEST_S} seconds")
    if count is not None and count < 0:
        raise InputError(f"--count: {count} should be 0 or more")
    with connect(cluster) as fleet:
        updates = _updates(Monitor(fleet), interval)
        if count is None and not json and out.file.isatty() and not out.is_dumb_terminal:
            with suppress(KeyboardInterrupt):
                full_screen(next(updates), updates)
            return 0
        show = (_print_document if count is None else _print_line) if json else _print_frame
        return _in_turn(itertools.islice(updates, 1 if count is None else count or None), show)


def _updates(monitor: Monitor, interval: float) -> Iterator[Status]:
    while True:
        yield monitor.look().status
        time.sleep(interval)


def _in_turn(updates: Iterator[Status], show: Callable[[Status], None]) -> int:
    answered = True
    with suppress(KeyboardInterrupt):
        for found in updates:
            show(found)
            answered = any(node.reachable for node in found.nodes)
    return 0 if answered else 1


def _print_document(found: Status) -> None:
    print_json(found.model_dump(mode="json"))


def _print_line(found: Status) -> None:
    print(dumps({"at": time.time(), **found.model_dump(mode="json")}), flush=True)


def _print_frame(found: Status) -> None:
    # Not through `out`, which goes on when its reader has gone.
    with out.capture() as captured:
        out.print(Text("\n").join(frame(found, time.time(), terminal_width())))
    print(captured.get(), flush=True)
