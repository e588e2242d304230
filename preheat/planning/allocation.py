"""What a plan takes of a cluster, and whether two plans can run at once."""

from __future__ import annotations

from itertools import product

from preheat.planning.plan import Plan
from preheat.planning.shares import Allocation, Share
from preheat.spec.cluster import Cluster
from preheat.spec.recipe import Recipe

__all__ = [
    "Allocation",
    "Share",
    "allocation_of",
    "clashes",
    "common_ports",
    "gpus_clash",
    "is_allocating",
    "machine_of",
    "may_move",
]


def is_allocating(cluster: Cluster) -> bool:
    """Otherwise a service has whole nodes, and the ports that its recipe implies."""
    return cluster.share_nodes or cluster.gateway is not None


def may_move(cluster: Cluster, recipe: Recipe) -> bool:
    """Whether a new image may go to other nodes than those of the first replica."""
    return cluster.gateway is not None or recipe.replicas > 1


def allocation_of(plan: Plan) -> Allocation:
    """A plan that stores none takes its whole nodes, and the ports that its ranks listen on."""
    if plan.allocation:
        # A node may have been renamed since.
        named = zip(plan.allocation.shares, plan.nodes, strict=True)
        return Allocation(shares=tuple(share.model_copy(update={"node": node}) for share, node in named))
    return Allocation(
        shares=tuple(
            Share(node=node, ports=tuple(p for rank in plan.ranks if rank.node == node for p in rank.ports))
            for node in plan.nodes
        )
    )


def clashes(one: Allocation, other: Allocation, cluster: Cluster) -> bool:
    """Whether both take one whole node, one GPU (unless each takes a part), or one port of a machine."""
    return any(
        gpus_clash(ours, theirs) or common_ports(ours, theirs, cluster)
        for ours, theirs in product(one.shares, other.shares)
    )


def gpus_clash(one: Share, other: Share) -> bool:
    return one.common_gpus(other) and not (one.gpu_memory_gb and other.gpu_memory_gb)


def common_ports(one: Share, other: Share, cluster: Cluster) -> set[int]:
    together = machine_of(cluster, one.node) == machine_of(cluster, other.node)
    return set(one.ports) & set(other.ports) if together else set()


def machine_of(cluster: Cluster, name: str) -> object:
    """Several nodes may be one machine, and then they share its ports."""
    for node in cluster.nodes:
        if node.name == name:
            return node.host, node.ssh.port or cluster.ssh.port
    return name
