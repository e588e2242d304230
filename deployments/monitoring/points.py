"""From one look at a cluster to its series' values. Pure."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from preheat.deployments.monitoring.series import Point
from preheat.engines.metrics import Counters
from preheat.nodes.activity import HostUse
from preheat.state.load import Load, Sample
from preheat.state.load.figures import own_counters
from preheat.state.replicas import replica_name
from preheat.state.status import NodeStatus, ServiceStatus, Status
from preheat.state.status.troubles import serving_replicas


def points_of(status: Status, samples: Mapping[str, Sample]) -> Iterator[Point]:
    yield Point("cluster_up", {}, any(node.reachable for node in status.nodes))
    yield Point("gateway_up", {}, status.gateway.state == "running" if status.gateway else None)
    for service in status.services:
        yield from _of_a_service(service)
        yield from _of_its_replicas(service, samples)
    for node in status.nodes:
        yield from _of_a_node(node)


def _of_a_service(service: ServiceStatus) -> Iterator[Point]:
    labels, load, serving = {"service": service.service}, service.load or Load(), serving_replicas(service)
    yield Point("service_up", labels, serving > 0)
    yield Point("service_state", labels | {"state": service.state}, 1)
    yield Point("replicas_wanted", labels, service.replicas_wanted)
    yield Point("replicas_serving", labels, serving)
    yield Point("service_gpu_busy_ratio", labels, load.gpu_busy)
    yield Point("requests_held", labels, load.held)
    if service.release:
        about = {name: getattr(service, name) or "" for name in ("release", "model", "engine", "image")}
        yield Point("service_info", labels | about, 1)


def _of_its_replicas(service: ServiceStatus, samples: Mapping[str, Sample]) -> Iterator[Point]:
    for replica in service.replicas:
        sample = samples.get(replica_name(service.service, replica.replica))
        servers = own_counters(sample) if sample else {}
        # A new release starts new series, or what its gates sent would count as a burst of traffic.
        labels = {
            "service": service.service,
            "replica": str(replica.replica),
            "release": replica.release or "",
        }
        for rank, counters in servers.items():
            yield from _of_a_server(labels | {"rank": rank}, counters)
        if replica.load and not servers:
            yield Point("requests_running", labels, replica.load.running)


def _of_a_server(labels: dict[str, str], counters: Counters) -> Iterator[Point]:
    yield Point("requests_running", labels, counters.running)
    yield Point("requests_queued", labels, counters.queued)
    yield Point("kv_cache_used_ratio", labels, counters.kv_cache_used)
    yield Point("requests", labels, counters.requests)
    yield Point("prompt_tokens", labels, counters.prompt_tokens)
    yield Point("output_tokens", labels, counters.output_tokens)
    yield Point("decode_seconds", labels, counters.decode_seconds)
    yield Point("decoded_tokens", labels, counters.timed_tokens)
    for bound, count in counters.ttft_buckets.items():
        yield Point("time_to_first_token_seconds", labels | {"le": bound}, count, "_bucket")
    yield Point("time_to_first_token_seconds", labels, counters.first_tokens, "_count")
    yield Point("time_to_first_token_seconds", labels, counters.ttft_seconds, "_sum")


def _of_a_node(node: NodeStatus) -> Iterator[Point]:
    labels, host = {"node": node.name}, node.host or HostUse()
    yield Point("node_up", labels, node.reachable)
    yield Point("node_drained", labels, node.drained)
    yield Point("node_memory_bytes", labels, host.memory_bytes)
    yield Point("node_memory_available_bytes", labels, host.memory_available_bytes)
    for gpu in node.gpus:
        own = labels | {"gpu": str(gpu.index)}
        yield Point("gpu_busy_ratio", own, gpu.busy)
        yield Point("gpu_memory_used_bytes", own, gpu.memory_used_bytes)
        yield Point("gpu_memory_bytes", own, gpu.memory_bytes)
        yield Point("gpu_temperature_celsius", own, gpu.temperature_c)
        yield Point("gpu_power_watts", own, gpu.power_w)
