"""What a person can do about the records that are in the way."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress

from preheat.errors import InputError
from preheat.planning.allocation import allocation_of
from preheat.planning.planner import make_plan
from preheat.spec.cluster import Cluster
from preheat.state.replicas import replicas_of, service_of
from preheat.state.survey import Survey


def how_to_make_room(cluster: Cluster, surveyed: Survey, records: Iterable[str]) -> str:
    """A hint that names only services, and stops no more than it must."""
    going = list(records)
    services = list(dict.fromkeys(service_of(surveyed, record) for record in going))
    if all(_would_shrink(cluster, surveyed, record) for record in going):
        return (
            f"Deploy {' and '.join(services)} again first: "
            "a release from before share_nodes holds whole nodes, and the next takes only its GPUs."
        )
    kept = {
        service: next(index for index, name in enumerate(replicas_of(surveyed, service)) if name in going)
        for service in services
    }
    stopped = " and ".join(service for service, count in kept.items() if not count)
    steps = [f"deploy {service} with replicas = {count}" for service, count in kept.items() if count]
    said = " and ".join([f"stop {stopped}", *steps] if stopped else steps)
    return f"{said[0].upper()}{said[1:]}, or pass --replace to make room and put things back on failure."


def _would_shrink(cluster: Cluster, surveyed: Survey, record: str) -> bool:
    release = surveyed.state(record).serving
    if (
        cluster.share_nodes
        and release
        and all(each.gpus is None for each in allocation_of(release.plan).shares)
    ):
        with suppress(InputError):
            again = make_plan(release.recipe, cluster, service=record, nodes=release.plan.nodes)
            return any(share.gpus for share in allocation_of(again).shares)
    return False
