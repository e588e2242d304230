"""Whether a service's image tag has moved to a digest that is worth trying."""

from __future__ import annotations

from dataclasses import dataclass
from enum import StrEnum

from preheat.nodes.fleet import Fleet
from preheat.nodes.node import Node
from preheat.state.records import ServiceState
from preheat.state.survey import survey
from preheat.supply.pins import registry_digest
from preheat.upkeep.memory import Memory


class WatchMemory(Memory):
    file = "watch.json"

    prefetched: str | None = None
    announced: str | None = None
    """The digest that was last said to be waiting for the window."""


class Sight(StrEnum):
    """Each is the name of the run's final state too."""

    UNCHANGED = "Unchanged"
    REJECTED = "Rejected"
    SKIPPED = "Skipped"
    LOCKED = "Locked"
    NEW = "New"


@dataclass(frozen=True)
class Sighting:
    sight: Sight
    reason: str
    state: ServiceState
    nodes: tuple[Node, ...] = ()
    digest: str | None = None
    image: str | None = None
    """The tag with that digest, so that what is deployed is what was seen."""


def look(fleet: Fleet, service: str) -> Sighting:
    seen = survey(fleet)
    if service not in seen.states and seen.unreachable:
        raise next(iter(seen.unreachable.values()))
    state = seen.state(service)
    if holder := next((each for each in seen.leases.values() if each.service == service), None):
        return Sighting(Sight.LOCKED, f"{holder} is at work on it", state)
    if state.serving is None:
        return Sighting(Sight.SKIPPED, "it is not in service, and a new image does not start it", state)
    pin = state.serving.pins.image
    tag = pin and pin.source == "registry" and _tag_of(pin.reference)
    if not pin or not tag:
        return Sighting(Sight.SKIPPED, "its image is not a tag in a registry", state)
    nodes = tuple(fleet.nodes(state.serving.plan.nodes))
    digest = registry_digest(nodes, tag, pin.architecture, pin)
    if digest == pin.digest:
        return Sighting(Sight.UNCHANGED, f"{tag} is still {digest[:19]}", state)
    if failure := _failure_of(state, digest):
        reason = f"{tag} is {digest[:19]}, which waits for a deploy with --force: {failure}"
        return Sighting(Sight.REJECTED, reason, state)
    return Sighting(Sight.NEW, f"{tag} moved to {digest[:19]}", state, nodes, digest, f"{tag}@{digest}")


def _failure_of(state: ServiceState, digest: str) -> str | None:
    """Not only a failed gate counts: whatever took the service down once would do so on every round."""
    if rejection := state.rejected.get(digest):
        return rejection.reason
    since = state.current.created_at if state.current else 0
    attempts = [event for event in state.history if event.image_digest == digest and event.at > since]
    return attempts[-1].message if attempts and attempts[-1].outcome in ("rolled_back", "failed") else None


def _tag_of(reference: str) -> str | None:
    """None for a reference that names nothing but a digest."""
    name, _, digest = reference.partition("@")
    return None if digest and ":" not in name.rpartition("/")[2] else name
