"""A cluster's gateway and its keys, by the cluster's name. Nothing here imports Prefect."""

import os
import warnings

from preheat.gateway import keys, status, stopping
from preheat.gateway.keys import Key
from preheat.gateway.status import GatewayStatus
from preheat.progress import Progress
from preheat.server.connecting import connect

ClusterRef = str | os.PathLike[str]


def add_key(name: str, cluster: ClusterRef) -> str:
    """The new key. Only its hash is stored, so it cannot be read again."""
    with connect(os.fspath(cluster)) as fleet:
        return keys.add_key(fleet, name, _warn).get_secret_value()


def list_keys(cluster: ClusterRef) -> list[Key]:
    with connect(os.fspath(cluster)) as fleet:
        return keys.list_keys(fleet)


def revoke_key(name: str, cluster: ClusterRef) -> None:
    with connect(os.fspath(cluster)) as fleet:
        keys.revoke_key(fleet, name, _warn)


def gateway_status(cluster: ClusterRef) -> GatewayStatus | None:
    """What `preheat gateway status --json` prints. None for a cluster with no gateway."""
    with connect(os.fspath(cluster)) as fleet:
        return status.gateway_status(fleet)


def start_gateway(cluster: ClusterRef) -> bool:
    """Start it or apply its changed settings, and route every service. Returns whether it was launched."""
    from preheat.rollout import gateway

    with connect(os.fspath(cluster)) as fleet:
        return gateway.start_gateway(fleet, _warn)


def stop_gateway(cluster: ClusterRef, grace: float = stopping.GRACE) -> bool:
    """Its requests get `grace` seconds to finish. Returns whether it was running."""
    with connect(os.fspath(cluster)) as fleet:
        return stopping.stop_gateway(fleet, _warn, grace)


def _warn(progress: Progress) -> None:
    if progress.warning:
        warnings.warn(progress.text, stacklevel=1)
