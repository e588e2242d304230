"""A cluster's nodes, reached without importing Prefect."""

from preheat.nodes.fleet import Fleet
from preheat.server.stored import find_cluster, find_secrets


def connect(cluster: str) -> Fleet:
    found = find_cluster(cluster)
    return Fleet(found, find_secrets(None, found))
