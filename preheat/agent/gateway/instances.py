"""The proxies that preheat has launched from a folder."""

from __future__ import annotations

import contextlib
import json
import os
import secrets
import socket
from typing import Any, TypedDict

from preheat.agent.calls import Call, Failure, operation
from preheat.agent.gateway import control
from preheat.agent.gateway.folder import (
    CODE,
    INSTANCES,
    LAUNCHES,
    SECRET,
    SETTINGS,
    STOPPED,
    editing,
    records,
    text,
    write,
)
from preheat.agent.store import files


class Found(TypedDict):
    launches: list[dict[str, Any]]
    statuses: dict[str, str]
    """Of those that answer, by id."""
    settings: str | None
    stopped: bool


def _launches(folder: str) -> list[dict[str, Any]]:
    return sorted(records(folder, f"{LAUNCHES}/*/launch.json"), key=lambda launch: launch["number"])


@operation
def look(call: Call, folder: str) -> Found:
    """Nodes may share the folder, and then each sees only its own launches."""
    statuses = {}
    for instance in control.instances(folder):
        with contextlib.suppress(Failure):
            if status := control.ask(folder, instance, "GET", "/status"):
                statuses[instance["id"]] = status
    host = socket.gethostname()
    return {
        "launches": [
            each for each in _launches(folder) if each["hostname"] == host or each["id"] in statuses
        ],
        "statuses": statuses,
        "settings": text(folder, SETTINGS),
        "stopped": text(folder, STOPPED) is not None,
    }


@operation
def configure(call: Call, folder: str, settings: str) -> None:
    """The proxies are not poked, since one of them may be the hung one that is to be replaced."""
    with editing(folder):
        os.makedirs(os.path.join(folder, INSTANCES), exist_ok=True)
        if not text(folder, SECRET):
            write(folder, SECRET, secrets.token_hex(32))
        write(folder, SETTINGS, settings)


@operation
def reload(call: Call, folder: str) -> None:
    control.reload(folder)


@operation
def note(call: Call, folder: str, launch: dict[str, Any]) -> None:
    """Before it starts, so that whatever a killed run leaves is found."""
    with editing(folder):
        number = max((each["number"] for each in _launches(folder)), default=0) + 1
        noted = {**launch, "number": number, "hostname": socket.gethostname()}
        write(folder, f"{LAUNCHES}/{launch['id']}/launch.json", json.dumps(noted))


@operation
def mark_stopped(call: Call, folder: str, stopped: bool) -> None:
    if stopped:
        write(folder, STOPPED, "")
    else:
        files.remove(call, [os.path.join(folder, STOPPED)])


@operation
def retire(call: Call, folder: str, name: str) -> None:
    """It stops listening, and exits when its requests have ended."""
    write(folder, f"{INSTANCES}/{name}.retired", "")
    for instance in control.instances(folder):
        if instance["id"] == name:
            control.ask(folder, instance, "POST", "/retire")


@operation
def forget(call: Call, folder: str, name: str) -> None:
    """What is left of one that has ended, and the code that no other runs."""
    own = [f"{INSTANCES}/{name}.json", f"{INSTANCES}/{name}.retired", f"{LAUNCHES}/{name}"]
    files.remove(call, [os.path.join(folder, each) for each in own])
    code = os.path.join(folder, CODE)
    unused = set(files.list_folder(call, code)) - {launch["code"] for launch in _launches(folder)}
    files.remove(call, [os.path.join(code, each) for each in unused])
