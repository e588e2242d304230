"""Which changes gain by reading the new weights before the old release stops."""

from __future__ import annotations

from collections.abc import Callable

from preheat.rollout.change import Change
from preheat.rollout.switch import Switch
from preheat.state.condition import Condition, assess
from preheat.state.records import ServiceState
from preheat.state.serving import Effort


def nodes_to_preload(switch: Switch, change: Change) -> list[str]:
    """A router reads no weights."""
    hold = switch.hold

    def serves(name: str) -> bool:
        return assess(hold.fleet, hold.surveyed, name, Effort.HEALTH).condition is Condition.SERVING

    if switch.found_broken or not saves_downtime(change, switch.state, serves):
        return []
    return list(dict.fromkeys(rank.node for rank in change.target.plan.ranks if rank.role != "router"))


def saves_downtime(change: Change, state: ServiceState, serves: Callable[[str], bool]) -> bool:
    """Only if something that serves must stop for the boot, and no service that is down waits for it."""
    if change.beside or not change.target.recipe.recipe.rollout.preload:
        return False
    if change.because or state.outage or state.journal:
        return False
    if not state.serving:
        return bool(change.foreign) or any(map(serves, change.displaced))
    # A restart may be a heal, and its ranks have read these same files.
    restart = change.action == "start" and not change.vacated
    return not restart and serves(state.service)
