"""Requests to the proxies' control ports. The secret never leaves the node."""

from __future__ import annotations

import json
import socket
from typing import Any

from preheat.agent.calls import Call, Failure, operation
from preheat.agent.gateway.folder import INSTANCES, SECRET, records, text

_PATIENCE = 20.0


def ask(folder: str, instance: dict[str, Any], method: str, path: str) -> str | None:
    """Its status, or None if it has gone. Its port may by now be another program's."""
    import http.client  # Every command looks for a proxy on every node, and most have none.

    headers = {"Authorization": "Bearer " + (text(folder, SECRET) or "").strip()}
    connection = http.client.HTTPConnection("127.0.0.1", instance["control_port"], timeout=_PATIENCE)
    try:
        connection.request(method, path, headers=headers)
        status = connection.getresponse().read().decode()
        return status if json.loads(status)["instance"]["id"] == instance["id"] else None
    except socket.timeout:
        message = f"the gateway gave no answer in {_PATIENCE:.0f} s"
        raise Failure(message, "`preheat gateway start` replaces it.", "hung") from None
    except (OSError, http.client.HTTPException, ValueError, LookupError, TypeError):
        return None
    finally:
        connection.close()


def instances(folder: str) -> list[dict[str, Any]]:
    return records(folder, f"{INSTANCES}/*.json")


def ask_all(folder: str, method: str, path: str) -> list[str]:
    return [status for each in instances(folder) if (status := ask(folder, each, method, path))]


def reload(folder: str) -> None:
    ask_all(folder, "POST", "/reload")


@operation
def statuses(call: Call, folder: str) -> list[str]:
    return ask_all(folder, "GET", "/status")
