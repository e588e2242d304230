"""The faults that have been announced and are not mended yet, each as a Prefect variable.

They are not kept on the nodes, which may be what is at fault. A variable's name can be taken only once, so of
the rounds that find a fault at the same moment, one announces it.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import re
import time
from collections.abc import Callable
from typing import Any

from preheat.errors import PreheatError
from preheat.record import Record
from preheat.server.api import Server
from preheat.upkeep.alerts import Fault

_TIMEOUT_S = 10


class OpenFault(Record):
    cluster: str
    fault: Fault
    since: float
    found_by: str
    """The service whose round found it."""
    credentials: tuple[str, ...] = ()
    told: tuple[str, ...] = ()
    """The events that have been sent about it."""


class Faults:
    """A cluster's, as one round sees them. If the server cannot say, a fault is news."""

    def __init__(self, server: Server | None, cluster: str, service: str, credentials: list[str]) -> None:
        self._server, self._cluster, self._service = server, cluster, service
        self._credentials = tuple(credentials)
        self._prefix = f"preheat-fault-{_word(cluster)}"
        self._began = time.time()

    def told(self, fault: Fault) -> tuple[str, ...]:
        return self._open[fault].told if fault in self._open else ()

    def tell(self, fault: Fault, event: str) -> tuple[str, ...]:
        """Note an event about the fault. Returns those that were sent before it."""
        if fault not in self._open and self._take(fault, event):
            return ()
        before = self.told(fault)
        if before and event not in before:
            found = self._open[fault] = self._open[fault].model_copy(update={"told": (*before, event)})
            self._ask("PATCH", f"/variables/name/{self._name(fault)}", {"value": _value(found)})
        return before

    def close(self, is_mended: Callable[[Fault], bool]) -> list[Fault]:
        closed = [fault for fault, found in self._open.items() if is_mended(fault) and self._may_close(found)]
        for fault in closed:
            self._ask("DELETE", f"/variables/name/{self._name(fault)}")
            del self._open[fault]
        return closed

    def _may_close(self, found: OpenFault) -> bool:
        """This round may have looked before another found it, or with a login that the other lacks."""
        if found.found_by == self._service and found.fault.about == self._service:
            return True
        alike = found.found_by == self._service or found.credentials == self._credentials
        alike |= found.fault.kind not in ("node", "registry", "gateway")
        return alike and found.since < self._began

    def _take(self, fault: Fault, event: str) -> bool:
        new = OpenFault(
            cluster=self._cluster,
            fault=fault,
            since=time.time(),
            found_by=self._service,
            credentials=self._credentials,
            told=(event,),
        )
        name = self._name(fault)
        made = self._ask("POST", "/variables/", {"name": name, "value": _value(new), "tags": ["preheat"]})
        first = None if made else _parsed(self._ask("GET", f"/variables/name/{name}"))
        self._open[fault] = first or new
        return first is None

    @functools.cached_property
    def _open(self) -> dict[Fault, OpenFault]:
        variables = self._ask("POST", "/variables/filter", {"variables": {"name": {"like_": self._prefix}}})
        return {found.fault: found for found in map(_parsed, variables or ()) if found}

    def _name(self, fault: Fault) -> str:
        return f"{self._prefix}-{fault.kind}-{_word(fault.about, fault.detail)}"

    def _ask(self, method: str, path: str, body: Any = None) -> Any:
        with contextlib.suppress(PreheatError):
            return self._server and self._server.request(method, path, body, timeout_s=_TIMEOUT_S)
        return None


def _word(name: str, detail: str = "") -> str:
    """A variable's name has only lowercase letters, digits and dashes."""
    digest = hashlib.sha256(repr((name, detail)).encode()).hexdigest()[:8]
    return "-".join([*re.findall("[a-z0-9]+", name.lower()[:48]), digest])


def _value(found: OpenFault) -> dict[str, Any]:
    return found.model_dump(mode="json")


def _parsed(variable: Any) -> OpenFault | None:
    with contextlib.suppress(ValueError):
        return OpenFault.model_validate(variable["value"]) if variable else None
    return None
