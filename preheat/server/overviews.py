"""Where a cluster's overview is kept. It is rewritten in place and belongs to no run, so its link lasts."""

from __future__ import annotations

import hashlib
import re
from datetime import UTC, datetime, timedelta
from typing import Any

from preheat.planning.names import slug
from preheat.server.api import Server

_DESCRIPTION = "What serves on this cluster. Supervision keeps it current."
_UNSEEN = "No run has looked at this cluster yet. Run its `status` deployment."


def overview_key(cluster: str) -> str:
    """Prefect takes only lowercase letters, digits and dashes, and `a.b` must not share the page of `a-b`."""
    name = slug(cluster)
    if re.search("[._]", name):
        name = f"{re.sub('[._]', '-', name)}--{hashlib.sha256(name.encode()).hexdigest()[:6]}"
    return f"overview-{name}"


def find_overview(server: Server, cluster: str) -> dict[str, Any] | None:
    """The first, should two runs have made one at the same moment."""
    wanted = {"artifacts": {"key": {"any_": [overview_key(cluster)]}}, "sort": "CREATED_DESC"}
    found: list[dict[str, Any]] = server.request("POST", "/artifacts/filter", wanted)
    return found[-1] if found else None


def overview_url(server: Server, cluster: str) -> str:
    """It makes the page if there is none, so that a link to it can be given before any run."""
    known = find_overview(server, cluster)
    return _url(server, known or _create(server, cluster, {"data": _UNSEEN}))


def write_overview(server: Server, cluster: str, markdown: str) -> str:
    """Returns its link."""
    fields = {"data": markdown, **_looked_now()}
    if known := find_overview(server, cluster):
        server.request("PATCH", f"/artifacts/{known['id']}", fields)
    return _url(server, known or _create(server, cluster, fields))


def note_a_look(server: Server, overview: dict[str, Any]) -> None:
    """Rounds start together. This tells the others that one of them is looking."""
    server.request("PATCH", f"/artifacts/{overview['id']}", _looked_now())


def looked_within(overview: dict[str, Any], span: timedelta) -> bool:
    looked_at = (overview["metadata_"] or {}).get("looked_at")
    return bool(looked_at and datetime.now(UTC) - datetime.fromisoformat(looked_at) < span)


def _looked_now() -> dict[str, Any]:
    return {"metadata_": {"looked_at": datetime.now(UTC).isoformat()}}


def _create(server: Server, cluster: str, fields: dict[str, Any]) -> dict[str, Any]:
    body = {"key": overview_key(cluster), "type": "markdown", "description": _DESCRIPTION, **fields}
    return dict(server.request("POST", "/artifacts/", body))


def _url(server: Server, artifact: dict[str, Any]) -> str:
    return f"{server.ui_url}/artifacts/artifact/{artifact['id']}"
