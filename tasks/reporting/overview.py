"""A cluster's overview: the one artifact that says what serves there."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta

from preheat.nodes.fleet import Fleet
from preheat.server.api import Server
from preheat.server.overviews import find_overview, looked_within, note_a_look, write_overview
from preheat.state.status import ServiceStatus, Status, places_in_words, status_after_a_run
from preheat.tasks.markdown import inline

# Each service's round would look at the whole cluster, and one look a minute is enough.
_FRESH = timedelta(seconds=45)
_JUST_RENEWED = timedelta(seconds=15)


def refresh_overview(server: Server, fleet: Fleet) -> tuple[Status, str]:
    """What was found, and the overview's link."""
    found = status_after_a_run(fleet)
    page = fleet.secrets.scrub(overview_of(found, datetime.now(UTC)))
    return found, write_overview(server, found.cluster, page)


def keep_overview(
    server: Server, fleet: Fleet, service: str, health: str | None
) -> tuple[Status, str] | None:
    """`health` is what a round has just found, if all was well with `service`."""
    known = find_overview(server, fleet.cluster.name)
    if known and looked_within(known, _FRESH) and f"\n| {inline(service)} | {health} |" in known["data"]:
        return None
    if known:
        note_a_look(server, known)
    return refresh_overview(server, fleet)


def keep_overview_fresh(server: Server, fleet: Fleet) -> None:
    """For `serve`, between runs."""
    known = find_overview(server, fleet.cluster.name)
    if not (known and looked_within(known, _JUST_RENEWED)):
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
    states = sorted((each.state for each in found.services), key=lambda state: state != "serving")
    counts = [f"{count} {state}" for state, count in Counter(states).items()]
    away = [
        f"{node.name} {'is drained' if node.drained else 'does not answer'}"
        for node in found.nodes
        if node.drained or not node.reachable
    ]
    gateway = [f"the gateway is {found.gateway.state}"] if found.gateway and found.services else []
    troubles = [*away, *(each for each in gateway if not each.endswith("running"))]
    return f"{found.cluster}: {', '.join([*(counts or ['nothing is deployed']), *troubles])}"


def services_table(found: Status) -> str:
    """The UI gives an artifact some 580 px, so a cell has a line for each fact."""
    heads = [
        "| Service | Health | Image and release | Model, URL, nodes and GPUs |",
        "| --- | --- | --- | --- |",
    ]
    return "\n".join([*heads, *map(_row, found.services)]) if found.services else ""


def _row(service: ServiceStatus) -> str:
    url = service.endpoint and service.state != "stopped" and f"{service.endpoint}/v1"
    cells = (
        [service.service],
        [service.state],
        [service.image_tag, service.release],
        [service.model_title, url or None, _places(service)],
    )
    return f"| {' | '.join('<br>'.join(map(inline, filter(None, lines))) for lines in cells)} |"


def _places(service: ServiceStatus) -> str:
    whole = service.hardware != "cpu" and service.gpus and not any(service.gpus.values())
    return places_in_words(service) + (" (all GPUs)" if whole else "")


def _notes(found: Status) -> Iterator[str]:
    yield from (f"{each.service}: {each.detail}" for each in found.services if each.detail)
    yield from (f"{node.name}: {node.error}" for node in found.nodes if node.error and not node.drained)
    yield from found.gateway.problems if found.gateway else ()
    yield from found.warnings
