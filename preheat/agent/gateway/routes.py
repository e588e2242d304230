"""The routes' files."""

from __future__ import annotations

import json
import os
import time
from typing import Any

from preheat.agent.calls import Call, operation
from preheat.agent.gateway import control
from preheat.agent.gateway.folder import ROUTES, editing, record, records, write

# A proxy reads the folder every second by itself, so only a newer file can be news to it.
_TAKEN_AFTER = 5.0


@operation
def put(call: Call, folder: str, name: str) -> None:
    """The payload is the route. Other runs put it again unchanged, which must not end a pause."""
    route = json.loads(call.payload)
    with editing(folder):
        stored = record(folder, name)
        paused = {**route, "paused_until": stored.get("paused_until", 0.0)}
        if paused == {**stored, "seq": route["seq"]}:
            route = paused
        if route != stored and route["seq"] >= stored.get("seq", route["seq"]):
            write(folder, name, json.dumps(route, indent=1))
        is_news = time.time() - os.path.getmtime(os.path.join(folder, name)) < _TAKEN_AFTER
    if is_news:
        control.reload(folder)


@operation
def pause(call: Call, folder: str, name: str, seconds: float) -> None:
    with editing(folder):
        if stored := record(folder, name):
            write(folder, name, json.dumps({**stored, "paused_until": time.time() + seconds}))
    control.reload(folder)


@operation
def listed(call: Call, folder: str) -> list[dict[str, Any]]:
    """Without their keys, and with `held` true during a pause."""
    return [
        {**route, "key": None, "held": route.get("held") or route.get("paused_until", 0) > time.time()}
        for route in records(folder, f"{ROUTES}/*.json")
        if not route.get("removed")
    ]
