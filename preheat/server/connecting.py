"""Reaching a cluster by its name, and reading it, without importing Prefect."""

import os

from preheat.nodes.fleet import Fleet
from preheat.server.stored import find_cluster, find_secrets
from preheat.state.status import History, Status, cluster_status, service_history, status_with_load


def connect(cluster: str) -> Fleet:
    found = find_cluster(cluster)
    return Fleet(found, find_secrets(None, found), cluster)


def status(cluster: str | os.PathLike[str], service: str | None = None, load: bool = False) -> Status:
    """What `preheat status --json` prints. The load is read only if asked for, as that takes a second."""
    with connect(os.fspath(cluster)) as fleet:
        return (status_with_load if load else cluster_status)(fleet, service)


def history(service: str, cluster: str | os.PathLike[str]) -> History:
    """What `preheat history --json` prints."""
    with connect(os.fspath(cluster)) as fleet:
        return service_history(fleet, service)
