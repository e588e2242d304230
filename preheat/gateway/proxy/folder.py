"""The folder that holds a gateway's whole state. Writers replace its files atomically."""

from __future__ import annotations

import hashlib
import re

SETTINGS = "settings.json"
KEYS = "keys.json"
SECRET = "secret"
"""One line of text, which the control API takes as a Bearer token."""
ROUTES = "routes"
INSTANCES = "instances"


def route_file(replica: str) -> str:
    return f"{ROUTES}/{_slug(replica)}.json"


def cards_file(replica: str) -> str:
    """The proxy's own note of the models that the replica's engine listed."""
    return f"{INSTANCES}/cards/{_slug(replica)}.json"


def instance_file(instance: str) -> str:
    return f"{INSTANCES}/{instance}.json"


def retired_file(instance: str) -> str:
    """While it exists, that instance does not listen, even if it is started again."""
    return f"{INSTANCES}/{instance}.retired"


def _slug(replica: str) -> str:
    readable = re.sub(r"[^A-Za-z0-9_-]", "-", replica)[:64]
    return f"{readable}-{hashlib.sha256(replica.encode()).hexdigest()[:8]}"
