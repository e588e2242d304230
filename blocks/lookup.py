"""What a flow's `cluster` and `credentials` parameters name, on the server that the flow runs against."""

from __future__ import annotations

from preheat.secrets import Secrets
from preheat.server import stored
from preheat.server.attach import current_server
from preheat.spec.cluster import Cluster


def find_cluster(ref: str) -> Cluster:
    return stored.find_cluster(ref, current_server())


def find_secrets(block_name: str | None, cluster: Cluster) -> Secrets:
    return stored.find_secrets(block_name, cluster, current_server())
