"""A node: whether it answers, who has locked it, and what it has free."""

from __future__ import annotations

from collections.abc import Sequence

from preheat.errors import PreheatError
from preheat.nodes.activity import GpuUse, HostUse
from preheat.nodes.facts import gpu_usage
from preheat.nodes.fleet import Fleet
from preheat.planning.allocation import Share
from preheat.planning.parts import usable_gb
from preheat.record import Record
from preheat.spec.cluster import Cluster
from preheat.state.holdings import held_by
from preheat.state.survey import Survey


class NodeStatus(Record):
    name: str
    reachable: bool
    error: str | None = None
    hint: str | None = None
    locked_by: str | None = None
    hardware: str | None = None
    free_gpus: tuple[int, ...] | None = None
    """On shared nodes: those of which no service takes any part."""
    free_gpu_memory_gb: dict[int, float] = {}  # noqa: RUF012
    """What is left of each GPU that is shared by parts."""
    drained: bool = False
    host: HostUse | None = None
    """This and `gpus` are read only with the load."""
    gpus: tuple[GpuUse, ...] = ()
    gpu_error: str | None = None


def node_status(fleet: Fleet, surveyed: Survey, name: str) -> NodeStatus:
    error = surveyed.unreachable.get(name)
    gpus = _gpus(fleet, name) if fleet.cluster.share_nodes and not error else None
    shares = _shares(fleet.cluster, surveyed, name) if gpus else []
    on_each = {
        gpu: [share for share in shares if share.gpus is None or gpu in share.gpus] for gpu in gpus or ()
    }
    return NodeStatus(
        name=name,
        reachable=error is None,
        error=error.message if error else None,
        hint=error.hint if error else None,
        locked_by=str(surveyed.leases[name]) if name in surveyed.leases else None,
        drained=name in surveyed.drained,
        hardware=fleet.cluster.node(name).hardware,
        free_gpus=None if gpus is None else tuple(gpu for gpu, parts in on_each.items() if not parts),
        free_gpu_memory_gb={
            gpu: left for gpu, parts in on_each.items() if (left := _left(fleet.cluster, parts)) > 0
        },
    )


def _gpus(fleet: Fleet, name: str) -> Sequence[int] | None:
    """The node is asked only where the cluster file cannot say, as its GPU tool is slow."""
    if slots := fleet.cluster.node(name).slots:
        return range(slots)
    try:
        found = gpu_usage(fleet.node(name))
    except PreheatError:
        return None
    return [index for index, gpu in enumerate(found.gpus) if gpu in found.serving_gpus] or None


def _shares(cluster: Cluster, surveyed: Survey, node: str) -> list[Share]:
    """What a run has reserved is in its record too, once its switch has begun, and counts once."""
    held = [(name, each) for name in surveyed.services for each in held_by(cluster, surveyed, name)]
    shares = [(name, share) for name, each in (*held, *surveyed.reserved.items()) if (share := each.on(node))]
    return list({(name, share.gpus, share.ports): share for name, share in shares}.values())


def _left(cluster: Cluster, parts: Sequence[Share]) -> float:
    if not (parts and all(part.gpu_memory_gb for part in parts)):
        return 0
    usable = usable_gb(cluster, parts[0].node, parts[0].gpu_size_gb) or 0
    return round(usable - sum(part.gpu_memory_gb or 0 for part in parts), 1)
