"""Every series that is exported. Each also has the label `cluster`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

from prometheus_client.core import Metric

PREFIX = "preheat_"
Kind = Literal["gauge", "counter", "histogram"]

SERIES: dict[str, tuple[Kind, str]] = {
    "cluster_up": ("gauge", "1 if some node of the cluster has answered."),
    "service_up": ("gauge", "1 if some replica serves."),
    "service_state": ("gauge", "1 for the state that the service is in."),
    "service_info": ("gauge", "1, with the release, model, engine and image that are recorded."),
    "replicas_wanted": ("gauge", "How many replicas should serve. 0 for a stopped service."),
    "replicas_serving": ("gauge", "How many of them do."),
    "service_gpu_busy_ratio": ("gauge", "The mean use of the service's GPUs."),
    "requests_held": ("gauge", "Requests that wait at the gateway."),
    "requests_running": ("gauge", "Requests that the engine works on."),
    "requests_queued": ("gauge", "Requests that wait in the engine."),
    "kv_cache_used_ratio": ("gauge", "The share of the KV cache that is in use."),
    "requests": ("counter", "Requests that have ended."),
    "prompt_tokens": ("counter", "Tokens of prompts."),
    "output_tokens": ("counter", "Tokens that were generated."),
    "time_to_first_token_seconds": (
        "histogram",
        "From a request's arrival at the engine to its first token.",
    ),
    "decode_seconds": ("counter", "The time that decoded tokens took, summed over requests."),
    "decoded_tokens": ("counter", "The tokens that this time was spent on."),
    "deploys": ("counter", "Deploys that changed or tried to change the service, since serve started."),
    "outages": ("counter", "Times that a replica was found down, since serve started."),
    "last_deploy_success": ("gauge", "1 if the latest deploy passed its gates."),
    "last_deploy_timestamp_seconds": ("gauge", "When the latest deploy ended."),
    "last_deploy_downtime_seconds": ("gauge", "How long the latest deploy left the service down."),
    "gateway_up": ("gauge", "1 if the gateway runs."),
    "node_up": ("gauge", "1 if the node answers."),
    "node_drained": ("gauge", "1 if the node is drained."),
    "node_memory_bytes": ("gauge", "The node's main memory."),
    "node_memory_available_bytes": ("gauge", "How much of it can be had without swapping."),
    "gpu_busy_ratio": ("gauge", "The share of the time in which a kernel ran."),
    "gpu_memory_used_bytes": ("gauge", "GPU memory that is in use."),
    "gpu_memory_bytes": ("gauge", "The GPU's memory."),
    "gpu_temperature_celsius": ("gauge", "The GPU's temperature."),
    "gpu_power_watts": ("gauge", "The power that the GPU draws."),
}


class Point(NamedTuple):
    series: str
    labels: dict[str, str]
    value: float | None
    """None is left out."""
    suffix: str = ""


def families(points: Iterable[Point]) -> Iterator[Metric]:
    found = {name: Metric(PREFIX + name, meaning, kind) for name, (kind, meaning) in SERIES.items()}
    for point in points:
        family = found[point.series]
        if point.value is not None:
            suffix = "_total" if family.type == "counter" else point.suffix
            family.add_sample(family.name + suffix, point.labels, float(point.value))
    return (family for family in found.values() if family.samples)
