"""What should serve and does not. `status --check` prints these."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from preheat.gateway.status import GatewayStatus
from preheat.gateway.steering import Backend
from preheat.state.condition import Condition
from preheat.state.replicas import replica_name
from preheat.state.status.nodes import NodeStatus
from preheat.state.status.service import ServiceStatus


def troubles_of(
    services: Sequence[ServiceStatus], nodes: Sequence[NodeStatus], gateway: GatewayStatus | None
) -> list[str]:
    """A silent node is no trouble by itself. One that has a rank shows in its service's line."""
    if not (services or any(node.reachable for node in nodes)):
        found = [f"{node.name} does not answer: {node.error}" for node in nodes]
    else:
        found = [*_of_the_gateway(gateway, services), *filter(None, map(_of_a_service, services))]
    return [" ".join(line.split()) for line in found]


def serving_replicas(service: ServiceStatus) -> int:
    return sum(each.serving for each in service.replicas if each.replica <= service.replicas_wanted)


def backends_of(gateway: GatewayStatus, record: str) -> list[Backend]:
    return [each for model in gateway.models for each in model.backends if each.replica == record]


def _of_a_service(service: ServiceStatus) -> str | None:
    serving, wanted = serving_replicas(service), service.replicas_wanted
    if serving >= wanted and service.state != Condition.DAMAGED:
        return None
    count = f", with {serving} of {wanted} replicas serving" if wanted > 1 else ""
    return f"{service.service} is {service.state}{count}" + (f": {service.detail}" if service.detail else "")


def _of_the_gateway(gateway: GatewayStatus | None, services: Sequence[ServiceStatus]) -> Iterator[str]:
    if gateway is None:
        return
    if gateway.state == "running":
        yield from (
            f"{name} runs, but the gateway sends it no requests" for name in _unrouted(gateway, services)
        )
    elif gateway.state == "down" or any(each.replicas_wanted for each in services):
        yield f"the gateway on {gateway.node} is {gateway.state}"


def _unrouted(gateway: GatewayStatus, services: Sequence[ServiceStatus]) -> Iterator[str]:
    for service in (each for each in services if each.state == Condition.SERVING):
        names = (replica_name(service.service, each.replica) for each in service.replicas)
        if not any(each.routed and each.up for name in names for each in backends_of(gateway, name)):
            yield service.service
