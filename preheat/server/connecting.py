"""Reaching a cluster by its name, and reading it, without importing Prefect."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from typing import TYPE_CHECKING

from preheat.errors import PreheatError
from preheat.nodes.fleet import Fleet
from preheat.server.stored import find_cluster, find_secrets
from preheat.spec.cluster import Cluster

if TYPE_CHECKING:
    from preheat.state.status import History, Status

SURVEY_MODULES = ("store.records", "store.lease", "gateway.instances")
"""What the agent needs for any look at a cluster."""

_dialled: ContextVar[dict[str, Fleet] | None] = ContextVar("dialled", default=None)


def connect(cluster: str) -> Fleet:
    found = find_cluster(cluster)
    return Fleet(found, find_secrets(None, found), cluster)


@contextmanager
def dialling_ahead(cluster: str, modules: Sequence[str] = SURVEY_MODULES) -> Iterator[None]:
    """Connect while the caller imports a flow. Any trouble is left for its run to meet and to report."""
    with ExitStack() as stack:
        with suppress(PreheatError):
            fleet = stack.enter_context(connect(cluster))
            fleet.dial_ahead(modules)
            stack.callback(_dialled.reset, _dialled.set({cluster: fleet}))
        yield


def take_dialled(ref: str, cluster: Cluster) -> Fleet | None:
    """For one run only, and only if the cluster still reads as it did."""
    fleet = (_dialled.get() or {}).pop(ref, None)
    return fleet if fleet and fleet.cluster == cluster else None


def status(cluster: str | os.PathLike[str], service: str | None = None, load: bool = False) -> Status:
    """What `preheat status --json` prints. The load is read only if asked for, as that takes a second."""
    from preheat.state.status import cluster_status, status_with_load

    with connect(os.fspath(cluster)) as fleet:
        return (status_with_load if load else cluster_status)(fleet, service)


def history(service: str, cluster: str | os.PathLike[str]) -> History:
    """What `preheat history --json` prints."""
    from preheat.state.status import service_history

    with connect(os.fspath(cluster)) as fleet:
        return service_history(fleet, service)
