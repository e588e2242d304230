"""What `top` draws."""

from __future__ import annotations

import contextlib
import os
import select
import sys
import termios
import time
import tty
from collections.abc import Callable, Iterator

from rich.live import Live
from rich.text import Text

from preheat.cli.columns import cell
from preheat.cli.load_view import node_table, service_table, style_of
from preheat.cli.output import out
from preheat.nodes.fleet import in_background
from preheat.state.status import Status

_TICK_S = 0.25


def frame(found: Status, at: float, width: int) -> list[Text]:
    title = [cell(found.cluster, "bold"), Text(time.strftime("%H:%M:%S", time.localtime(at)))]
    if gateway := found.gateway:
        counts = f", {gateway.in_flight} in flight, {gateway.held} held" * (gateway.state == "running")
        title.append(Text.assemble("gateway ", (gateway.state, style_of(gateway.state)), counts))
    lines = [Text("  ").join(title), Text()]
    if found.services:
        lines += [*service_table(found.services, width, replicas=True), Text()]
    elif any(node.reachable for node in found.nodes):
        lines += [Text("Nothing is deployed."), Text()]
    notes = list(_notes(found))
    return [*lines, *node_table(found, width), *([Text(), *notes] if notes else [])]


def _notes(found: Status) -> Iterator[Text]:
    if found.services or any(node.reachable for node in found.nodes):
        yield from (cell(trouble, "red") for trouble in found.troubles)
    for node in found.nodes:
        if (why := node.error or node.gpu_error) and not node.drained:
            yield cell(f"{node.name}: {why}", "yellow")
    for service in (each for each in found.services if each.state == "serving"):
        missing = service.load.missing if service.load else ()
        yield from (cell(f"{service.service}: {why}", "dim") for why in missing)


def full_screen(found: Status, updates: Iterator[Status]) -> None:
    """Until q. An update is fetched in the background, so the keys work while a node is slow."""
    at, coming = time.time(), in_background(lambda: next(updates))
    with _keys() as pressed, Live(console=out, screen=True, auto_refresh=False) as live:
        drawn = None
        while True:
            if coming.done():
                found, at, coming = coming.result(), time.time(), in_background(lambda: next(updates))
            if drawn != (drawn := (at, out.size)):
                live.update(_fitted(frame(found, at, out.width), out.height), refresh=True)
            if "q" in pressed().lower():
                return


def _fitted(lines: list[Text], height: int) -> Text:
    hidden = len(lines) - (height - 1)
    footer = f"{hidden} more lines need a taller window. " * (hidden > 0) + "q quits."
    page = Text("\n").join([*lines[: height - 1], *[Text()] * (hidden < 0), Text(footer, "dim")])
    page.no_wrap, page.overflow = True, "ellipsis"
    return page


@contextlib.contextmanager
def _keys() -> Iterator[Callable[[], str]]:
    """Gives a function that waits a tick for what is typed."""
    if not sys.stdin.isatty():
        yield lambda: _typed([])
        return
    terminal = sys.stdin.fileno()
    before = termios.tcgetattr(terminal)
    try:
        tty.setcbreak(terminal)
        yield lambda: _typed([terminal])
    finally:
        with contextlib.suppress(termios.error):
            termios.tcsetattr(terminal, termios.TCSADRAIN, before)


def _typed(terminals: list[int]) -> str:
    for terminal in select.select(terminals, [], [], _TICK_S)[0]:
        # A terminal that has gone is always ready, and gives nothing.
        return os.read(terminal, 64).decode(errors="replace") or "q"
    return ""
