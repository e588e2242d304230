"""How a plan begins: what a deploy would change, and what that does to the service."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from preheat.cli.wrapping import print_wrapped
from preheat.progress import human_seconds
from preheat.spec.cluster import Cluster

if TYPE_CHECKING:
    from preheat.state.differences import Difference


@dataclass(frozen=True)
class Effect:
    """Of a deploy on a service that has a release."""

    release: str
    changes: tuple[Difference, ...]
    order: str
    forced: bool = False
    lagging: tuple[int, ...] = ()
    """The replicas that are launched although the first is not."""
    place: str = ""
    """Where the new release would boot."""
    interrupted: str | None = None
    """The action of a run that was cut short."""
    refused: bool = False

    @property
    def restarts(self) -> bool:
        """Whether a release that should be serving is launched again."""
        return self.order in ("beside", "stop_first")


def show_effect(service: str, effect: Effect, cluster: Cluster, replicas: int) -> None:
    heading = "Changes to" if effect.changes else "No changes to"
    print_wrapped(f"{heading} {service}, release {effect.release}{':' if effect.changes else '.'}", "bold")
    mixed = len({each.restarts for each in effect.changes}) > 1
    for each in effect.changes:
        print_wrapped(f"{each}{' (needs no restart)' * (mixed and not each.restarts)}", indent=2, hanging=4)
    for sentence in consequences(effect, cluster, replicas):
        print_wrapped(sentence)


def consequences(effect: Effect, cluster: Cluster, replicas: int) -> Iterator[str]:
    if effect.refused:
        yield "As it stands, a deploy would be refused, and a warning below says why. Otherwise:"
    if effect.interrupted:
        yield f"An interrupted {effect.interrupted} is settled first."
    if effect.order == "start":
        yield "It is stopped, and a deploy starts it."
    elif effect.restarts:
        yield f"A deploy restarts it{_why(effect)}."
        yield _how(effect, cluster, replicas)
    else:
        yield "A deploy needs no restart."
        for number in effect.lagging:
            yield f"It launches replica {number}, which is down or on another release."


def _why(effect: Effect) -> str:
    if any(each.restarts for each in effect.changes):
        return ""
    return ", because of --force" if effect.forced else ", because it is not serving"


def _how(effect: Effect, cluster: Cluster, replicas: int) -> str:
    gateway, in_turn = cluster.gateway, " The replicas change one at a time." * (replicas > 1)
    if effect.order == "beside":
        then = "There is no downtime." if gateway else "Then its URL changes."
        boots = f"The new release boots beside the old one, on {effect.place}."
        return f"{boots} The old one serves until the last gate has passed. {then}{in_turn}"
    if replicas > 1:
        away = "" if gateway else " The clients of each are refused during its boot."
        return f"The old release stops first, one replica at a time.{away}"
    if gateway:
        held = f"the gateway holds requests for up to {human_seconds(gateway.hold)}"
        return f"The old release stops first, so there is downtime: {held}."
    return "The old release stops first, so there is downtime: clients are refused during the boot."
