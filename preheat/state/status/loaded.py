"""A status with the load put in. Pure."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from statistics import fmean

from preheat.errors import PreheatError
from preheat.gateway.status import GatewayStatus
from preheat.nodes.activity import GpuUse, HostUse
from preheat.nodes.facts import NEGLIGIBLE_BYTES
from preheat.state.load import Load, Sample, load_of
from preheat.state.replicas import replica_name
from preheat.state.status.cluster import Status
from preheat.state.status.nodes import NodeStatus
from preheat.state.status.replica import ReplicaStatus
from preheat.state.status.service import ServiceStatus, gpus_by_node
from preheat.state.status.troubles import backends_of

Pairs = Mapping[str, tuple[Sample | None, Sample]]
"""By record: an earlier sample, if there is one, and the latest."""


def with_nodes_use(
    status: Status,
    hosts: Mapping[str, HostUse | PreheatError],
    gpus: Mapping[str, tuple[GpuUse, ...] | PreheatError],
) -> Status:
    def used(node: NodeStatus) -> NodeStatus:
        host, cards = hosts.get(node.name), gpus.get(node.name, ())
        found = {"gpu_error": cards.message} if isinstance(cards, PreheatError) else {"gpus": cards}
        return node.model_copy(update={**found, "host": host if isinstance(host, HostUse) else None})

    nodes = tuple(used(node) if node.reachable else node for node in status.nodes)
    return status.model_copy(update={"nodes": nodes})


def with_load(status: Status, pairs: Pairs) -> Status:
    """After `with_nodes_use`."""
    return status.model_copy(
        update={"services": tuple(_loaded(each, status, pairs) for each in status.services)}
    )


def _loaded(service: ServiceStatus, status: Status, pairs: Pairs) -> ServiceStatus:
    def load(replicas: Sequence[ReplicaStatus]) -> Load | None:
        records = [replica_name(service.service, each.replica) for each in replicas]
        sampled = [pairs[name] for name in records if name in pairs]
        if not sampled:
            return None
        found = load_of(sampled)
        running = _in_flight(status.gateway, records) if found.running is None else found.running
        return found.model_copy(update={"running": running, "gpu_busy": _gpu_busy(replicas, status.nodes)})

    whole, held = load(service.replicas), _held(status.gateway, service)
    if whole or held:
        whole = (whole or Load()).model_copy(update={"held": held})
    replicas = tuple(each.model_copy(update={"load": load([each])}) for each in service.replicas)
    return service.model_copy(update={"load": whole, "replicas": replicas})


def _in_flight(gateway: GatewayStatus | None, records: Sequence[str]) -> int | None:
    """For an engine that does not count its requests."""
    if not (gateway and gateway.state == "running"):
        return None
    return sum(each.in_flight for name in records for each in backends_of(gateway, name))


def _held(gateway: GatewayStatus | None, service: ServiceStatus) -> int | None:
    if not (gateway and gateway.state == "running"):
        return None
    # A stopped service may share its model's name with one that took its place.
    return sum(
        each.held for each in gateway.models if each.model == service.model and service.replicas_wanted
    )


def _gpu_busy(replicas: Sequence[ReplicaStatus], nodes: Sequence[NodeStatus]) -> float | None:
    taken = gpus_by_node([rank for each in replicas for rank in each.ranks if rank.state == "running"])
    cards = [gpu for node in nodes if node.name in taken for gpu in _among(node.gpus, taken[node.name])]
    known = [gpu.busy for gpu in cards if gpu.busy is not None]
    return fmean(known) if known else None


def _among(gpus: Sequence[GpuUse], indices: Sequence[int] | None) -> Sequence[GpuUse]:
    if indices is not None:
        return [gpu for gpu in gpus if gpu.index in indices]
    # A service that holds a whole node may use only some of its GPUs.
    return [gpu for gpu in gpus if (gpu.memory_used_bytes or 0) > NEGLIGIBLE_BYTES] or gpus
