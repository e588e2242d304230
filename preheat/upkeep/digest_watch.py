"""Whether a service's image tag has moved to a digest that is worth trying."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import get_args

from preheat.nodes.fleet import Fleet
from preheat.nodes.node import Node
from preheat.planning.pins import ImagePin
from preheat.state.records import Action, ServiceState
from preheat.state.survey import Survey, survey
from preheat.state.trials import displacing_search
from preheat.supply.images.registry import NoImage, split_reference
from preheat.supply.pins import registry_digest
from preheat.upkeep.alerts import NodesDown, RegistryDown
from preheat.upkeep.memory import Memory


class WatchMemory(Memory):
    file = "watch.json"

    prefetched: str | None = None
    announced: str | None = None
    """The digest that was last said to be waiting for the window."""
    refused: str | None = None
    """The digest that failed its rehearsal, and would in every round."""
    refusal: str | None = None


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
    registry: str | None = None
    """Its host, if it was asked."""


def look(fleet: Fleet, service: str, surveyed: Survey | None = None) -> Sighting:
    surveyed = surveyed or survey(fleet, about=service)
    state = surveyed.sound(service)
    if state.is_removed:
        return Sighting(Sight.SKIPPED, f"it was {state.removal}", state)
    if service not in surveyed.states:
        _require(surveyed, [name for name in surveyed.views if name not in surveyed.drained])
    fleet.secrets.inherit(state.current.credentials if state.current else None)
    search = displacing_search(surveyed, service)
    if holder := surveyed.holder_of(service) or (search and surveyed.holder_of(search)):
        return Sighting(Sight.LOCKED, f"{holder} is at work on it", state)
    if state.serving is None:
        return Sighting(Sight.SKIPPED, "it is not in service, and a new image does not start it", state)
    # The watch's own deploys put a digest in the pin's reference. One in the recipe is the operator's.
    pin, tag = state.serving.pins.image, state.serving.recipe.recipe.docker_image
    if not (pin and tag) or pin.source != "registry":
        return Sighting(Sight.SKIPPED, "its image is not a tag in a registry", state)
    if "@" in tag:
        return Sighting(Sight.SKIPPED, f"its image is pinned to a digest: {tag}", state)
    _require(surveyed, state.serving.plan.nodes)
    nodes = tuple(fleet.nodes(state.serving.plan.nodes))
    found = _sighting(state, nodes, tag, pin, _digest_now(nodes, tag, pin))
    return replace(found, registry=split_reference(tag)[0])


def _require(surveyed: Survey, nodes: Sequence[str]) -> None:
    if silent := list(filter(None, map(surveyed.trouble_with, nodes))):
        raise NodesDown(silent)


def _digest_now(nodes: Sequence[Node], tag: str, pin: ImagePin) -> str:
    try:
        return registry_digest(nodes, tag, pin.architecture, pin)
    except NoImage as error:
        if error.throttled or error.kind not in ("unreachable", "busy"):
            raise
        down = RegistryDown(error.message, hint=error.hint)
        down.kind, down.host = error.kind, split_reference(tag)[0]
        raise down from None


def _sighting(state: ServiceState, nodes: tuple[Node, ...], tag: str, pin: ImagePin, digest: str) -> Sighting:
    if digest == pin.digest:
        return Sighting(Sight.UNCHANGED, f"{tag} is still {digest[:19]}", state)
    if failure := failure_of(state, digest):
        reason = f"{tag} is {digest[:19]}, which waits for a deploy with --force: {failure}"
        return Sighting(Sight.REJECTED, reason, state)
    if (memory := WatchMemory.read(nodes, state.service)).refused == digest:
        reason = f"{tag} is {digest[:19]}, which waits for a deploy by hand: {memory.refusal}"
        return Sighting(Sight.REJECTED, reason, state)
    return Sighting(Sight.NEW, f"{tag} moved to {digest[:19]}", state, nodes, digest, f"{tag}@{digest}")


def failure_of(state: ServiceState, digest: str) -> str | None:
    """Not only a failed gate counts: whatever took the service down once would do so on every round.

    A node's fault is forgiven, but not twice, since an image can also be what brings a node down.
    """
    if rejection := state.rejected.get(digest):
        return rejection.reason
    since = state.current.created_at if state.current else 0
    tries = [event for event in state.history if event.image_digest == digest and event.at > since]
    failures = list(itertools.takewhile(lambda event: event.action in get_args(Action), reversed(tries)))
    return failures[0].message if failures and not (len(failures) == 1 and failures[0].blameless) else None
