"""An origin from its description, which the controller and the nodes share."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from preheat.agent.blobs.hub import Hub
from preheat.agent.blobs.registry import RegistryOrigin
from preheat.agent.blobs.sources import Origin
from preheat.agent.blobs.web import Web
from preheat.agent.images.registry import Registry


def origin_from(described: dict[str, Any], renew: Callable[[], list[list[str]]] = list) -> Origin:
    """`renew` reads a registry's logins again."""
    if "registry" in described:
        return RegistryOrigin(Registry(**described["registry"], timeout=described["stall"], renew=renew))
    web = Web(described["stall"], proxies=described.get("proxies"))
    return Hub(web, described["endpoint"], described["token"])
