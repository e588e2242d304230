"""Putting preheat's blocks on the server."""

from __future__ import annotations

import hashlib
from typing import cast
from uuid import UUID

from prefect.variables import Variable

from preheat.blocks.cluster import ClusterBlock
from preheat.blocks.credentials import CredentialsBlock
from preheat.blocks.upgrading import upgrade_blocks
from preheat.server.attach import current_server
from preheat.server.stored import CLUSTER_BLOCK, block_names, keep_copy
from preheat.spec.cluster import Cluster


def register_blocks() -> None:
    """The blocks that are stored already move to the same forms."""
    for kind in (ClusterBlock, CredentialsBlock):
        kind.register_type_and_schema()
    if server := current_server():
        upgrade_blocks(server)


def save_cluster(name: str, cluster: Cluster) -> UUID:
    register_blocks()
    block = ClusterBlock.model_validate(cluster.model_dump(mode="json", exclude_unset=True))
    block_id = cast(UUID, block.save(name, overwrite=True))
    keep_copy(name, cluster)
    return block_id


def save_if_file_changed(name: str, cluster: Cluster) -> bool:
    """An edit that was made in the UI lasts until the file itself is edited."""
    variable = f"{CLUSTER_BLOCK}-{name}"
    digest = hashlib.sha256(cluster.model_dump_json().encode()).hexdigest()
    if Variable.get(variable) == digest and name in block_names(current_server(), CLUSTER_BLOCK):
        return False
    save_cluster(name, cluster)
    Variable.set(variable, digest, overwrite=True)
    return True
