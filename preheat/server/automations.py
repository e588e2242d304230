"""Automations that the server runs for preheat."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import combinations
from typing import Any

from preheat.server.api import Server
from preheat.server.runs import FLOWS
from preheat.server.settings import HEARTBEAT_S

Automation = dict[str, Any]

TAG = "preheat"
"""Each run has it, from its deployment or from its own first step."""
_FLOWS = (*FLOWS, "apply")
_OUR_FLOW = {"prefect.resource.role": "flow", "prefect.resource.name": list(_FLOWS)}
# Other flows on a shared server may have the same names and beat more slowly, and are not ours to judge.
OUR_RUNS = {
    "match": {
        "prefect.resource.id": "prefect.flow-run.*",
        "prefect.resource.name": [f"{flow} *" for flow in _FLOWS],
    },
    "match_related": _OUR_FLOW,
}
# An operator can give a deployment's run any name.
TAGGED_RUNS = {
    "match": {"prefect.resource.id": "prefect.flow-run.*"},
    "match_related": [_OUR_FLOW, {"prefect.resource.id": f"prefect.tag.{TAG}"}],
}
_MISSED_HEARTBEATS = 3
# The events that one fault can send, one after another.
_OF_A_FAULT = ("crash_loop", "failed", "healed", "refused", "rolled_back", "unreachable")


def on_each_event(which: dict[str, Any]) -> dict[str, Any]:
    return {"type": "event", "posture": "Reactive", "threshold": 1, "within": 0, **which}


def named_as_following(name: str, earlier: Sequence[str]) -> str:
    """The resource's name in an event about a fault that the `earlier` events have told of.

    A label would be plainer, but no trigger can match one that is absent, as in an earlier preheat's events.
    """
    return f"{name} (after {', '.join(sorted({*earlier}))})" if earlier else name


def unless_following(wanted: Sequence[str]) -> dict[str, Any]:
    """For a receiver of the `wanted` events, which hears of each fault once."""
    unheard = [name for name in _OF_A_FAULT if name not in wanted]
    if len(unheard) == len(_OF_A_FAULT):
        return {"match": {"prefect.resource.name": ["*"]}}
    groups = (group for size in range(len(unheard)) for group in combinations(unheard, size + 1))
    names = [named_as_following("!*", ["*"]), *(named_as_following("*", group) for group in groups)]
    return {"match": {"prefect.resource.name": names}}


def zombie_automation(silence_s: float = _MISSED_HEARTBEATS * HEARTBEAT_S) -> Automation:
    return {
        "name": "preheat: crash zombie runs",
        "description": "A run whose process was killed would otherwise stay Running for ever.",
        "trigger": {
            "type": "compound",
            "require": "any",
            "within": None,
            # The second waits longer, so that a run which both match is marked once.
            "triggers": [_on_silence(OUR_RUNS, silence_s), _on_silence(TAGGED_RUNS, silence_s * 4 / 3)],
        },
        "actions": [
            {"type": "change-flow-run-state", "state": "CRASHED", "message": "Its heartbeat stopped."}
        ],
    }


def _on_silence(runs: dict[str, Any], seconds: float) -> dict[str, Any]:
    """Any event breaks it, since a run's last one is named for its state, such as RolledBack."""
    return {
        "type": "event",
        "posture": "Proactive",
        **runs,
        "after": ["prefect.flow-run.heartbeat"],
        "expect": ["prefect.flow-run.*"],
        "for_each": ["prefect.resource.id"],
        "threshold": 1,
        "within": seconds,
    }


def keep_automations(server: Server, wanted: Sequence[Automation], *, owning: str | None = None) -> None:
    """Create or update each by name. Others whose names start with `owning` are deleted."""
    present = {found["name"]: found for found in server.request("POST", "/automations/filter", {})}
    for automation in wanted:
        found = present.pop(automation["name"], None)
        if found is None:
            server.request("POST", "/automations/", automation)
        elif not _includes(found, automation):
            server.request("PUT", f"/automations/{found['id']}", automation)
    for name, found in present.items():
        if owning and name.startswith(owning):
            server.request("DELETE", f"/automations/{found['id']}")


def _includes(found: Any, wanted: Any) -> bool:
    """The server adds defaults to what it stores, and keeps lists of names as sets."""
    if isinstance(wanted, dict):
        return isinstance(found, dict) and all(
            _includes(found.get(key), part) for key, part in wanted.items()
        )
    if isinstance(wanted, list):
        same_size = isinstance(found, list) and len(found) == len(wanted)
        return same_size and all(any(_includes(one, part) for one in found) for part in wanted)
    return bool(found == wanted)
