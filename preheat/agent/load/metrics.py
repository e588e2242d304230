"""The part of a server's metrics that tells its load, read on its node."""

from __future__ import annotations

import contextlib
import json
import time
from typing import Any, TypedDict

from preheat.agent.calls import Call, Failure, operation
from preheat.agent.load.web import get


class Reading(TypedDict):
    at: float
    """By the node's clock, so that a slow link does not bend a rate."""
    lines: list[str]
    documents: dict[str, Any]


@operation
def scrape(
    call: Call, url: str, key: str | None, histograms: list[str], routes: list[str], timeout: float
) -> Reading:
    page, at = get(call, url + "/metrics", timeout, key), time.time()
    if page["status"] != 200:
        raise Failure(f"/metrics: {page['error'] or 'HTTP ' + str(page['status'])}")
    lines = [line for line in page["body"].splitlines() if _is_wanted(line, histograms)]
    return {"at": at, "lines": lines, "documents": _first_document(call, url, key, routes, timeout)}


def _is_wanted(line: str, histograms: list[str]) -> bool:
    name = line.partition("{")[0].partition(" ")[0]
    if name.endswith("_bucket"):
        return name.removesuffix("_bucket") in histograms
    return name not in ("", "#") and not name.endswith("_created")


def _first_document(
    call: Call, url: str, key: str | None, paths: list[str], timeout: float
) -> dict[str, Any]:
    for path in paths:
        page = get(call, url + path, timeout, key)
        if page["timed_out"]:
            break
        with contextlib.suppress(ValueError):
            if page["status"] == 200:
                return {path: json.loads(page["body"])}
    return {}
