"""A cluster's overview: the one artifact that says what serves there."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta

from preheat.bench.tables import Grid
from preheat.nodes.fleet import Fleet
from preheat.progress import gpus_in_words
from preheat.server.api import Server
from preheat.server.overviews import find_overview, looked_within, note_a_look, write_overview
from preheat.state.status import Status, cluster_status
from preheat.state.status.service import ServiceStatus
from preheat.tasks.markdown import inline, table
from preheat.tasks.naming import tag_of

# Each service's round would look at the whole cluster, and one look a minute is enough.
_FRESH = timedelta(seconds=45)


def refresh_overview(server: Server, fleet: Fleet) -> tuple[Status, str]:
    """What was found, and the overview's link."""
    found = cluster_status(fleet)
    page = fleet.secrets.scrub(overview_of(found, datetime.now(UTC)))
    return found, write_overview(server, found.cluster, page)


def keep_overview(server: Server, fleet: Fleet, service: str, health: str | None) -> None:
    """`health` is what a round has just found, if all was well with `service`."""
    known = find_overview(server, fleet.cluster.name)
    if known and looked_within(known, _FRESH) and f"\n| {inline(service)} | {health} |" in known["data"]:
        return
    if known:
        note_a_look(server, known)
    refresh_overview(server, fleet)


def overview_of(found: Status, at: datetime) -> str:
    notes = "\n".join(f"- {inline(note)}" for note in _notes(found))
    heading = f"# {inline(health_in_words(found))}"
    return "\n\n".join(
        filter(None, [heading, services_table(found), notes, f"As of {at:%Y-%m-%d %H:%M:%S} UTC."])
    )


def health_in_words(found: Status) -> str:
    if not any(node.reachable for node in found.nodes):
        return f"{found.cluster}: no node answers"
    counts = [f"{count} {state}" for state, count in Counter(each.state for each in found.services).items()]
    away = [f"{node.name} does not answer" for node in found.nodes if not node.reachable]
    gateway = [f"the gateway is {found.gateway.state}"] if found.gateway and found.services else []
    troubles = [*away, *(each for each in gateway if not each.endswith("running"))]
    return f"{found.cluster}: {', '.join([*(counts or ['nothing is deployed']), *troubles])}"


def services_table(found: Status) -> str:
    heads = ("Service", "Health", "Nodes and GPUs", "Image", "Release", "URL", "Model")
    return table(Grid(heads, tuple(map(_row, found.services)), len(heads))) if found.services else ""


def _row(service: ServiceStatus) -> tuple[str, ...]:
    cells = (
        service.service,
        service.state,
        _places(service),
        service.image and tag_of(service.image),
        service.release,
        service.endpoint and f"{service.endpoint}/v1",
        service.model,
    )
    return tuple(cell or "-" for cell in cells)


def _places(service: ServiceStatus) -> str:
    ranks = [rank for rank in service.ranks if not rank.leftover]
    places = []
    for node in dict.fromkeys(rank.node for rank in ranks):
        here = [rank for rank in ranks if rank.node == node]
        gpus = sorted({gpu for rank in here for gpu in rank.gpus or ()})
        whole = "" if service.hardware == "cpu" or all(rank.gpus is not None for rank in here) else "all GPUs"
        taken = gpus_in_words(gpus, here[0].gpu_memory_gb) if gpus else whole
        places.append(f"{node} ({taken})" if taken else node)
    return ", ".join(places)


def _notes(found: Status) -> Iterator[str]:
    yield from (f"{each.service}: {each.detail}" for each in found.services if each.detail)
    yield from (f"{node.name}: {node.error}" for node in found.nodes if node.error)
    yield from found.gateway.problems if found.gateway else ()
    yield from found.warnings
