"""How many requests a server holds and has served, read on its node."""

from __future__ import annotations

import contextlib
import json
import re
from typing import Any, TypedDict

from preheat.agent.calls import Call, operation
from preheat.agent.load.web import get
from preheat.agent.load.web_client import Target

_SAMPLE = re.compile(r"^([\w:]+)(?:\{.*\})? +([\d.eE+-]+)", re.MULTILINE)
_SERVED = ("vllm:request_success_total", "sglang:num_requests_total")
_ESTABLISHED = "01"


class Counts(TypedDict):
    in_flight: int | None
    served: int | None


@operation
def read(call: Call, url: str, key: str | None, busy_metrics: list[str]) -> Counts:
    """Each count is None where the server does not tell it."""
    totals: dict[str, float] = {}
    for name, value in _SAMPLE.findall(get(call, url + "/metrics", 5, key)["body"]):
        with contextlib.suppress(ValueError):
            totals[name] = totals.get(name, 0) + float(value)

    def total(names: Any) -> int | None:
        found = [totals[name] for name in names if name in totals]
        return round(sum(found)) if found else None

    live = _sglang_load(call, url, key) if any(name.startswith("sglang") for name in busy_metrics) else None
    return {"in_flight": total(busy_metrics) if live is None else live, "served": total(_SERVED)}


def _sglang_load(call: Call, url: str, key: str | None) -> int | None:
    """SGLang's gauges are off by default and trail the truth; this route does neither."""
    try:
        return sum(int(rank["num_reqs"]) for rank in json.loads(get(call, url + "/get_load", 5, key)["body"]))
    except (ValueError, TypeError, KeyError):
        return None


@operation
def connections(call: Call, url: str) -> int:
    """Open connections to this node's port: the only sign of clients where an engine has no metrics."""
    port, count = f":{Target(url).port:04X}", 0
    for table in ("/proc/net/tcp", "/proc/net/tcp6"):
        with contextlib.suppress(OSError), open(table) as lines:
            rows = [line.split() for line in lines]
            count += sum(row[1].endswith(port) and row[3] == _ESTABLISHED for row in rows)
    return count
