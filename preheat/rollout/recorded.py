"""Going to a release that has passed before. Its record is enough, unless a node has lost its files."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeVar

from preheat.engines import engine_named
from preheat.errors import Refused
from preheat.nodes.fleet import Fleet, attempts
from preheat.nodes.units import Unit
from preheat.planning.allocation import allocation_of
from preheat.preflight.checklist import Preflight
from preheat.preflight.preview import inspected
from preheat.ranks.launch import check_startable
from preheat.rollout.placing import planned_again
from preheat.spec.cluster import Cluster
from preheat.spec.recipe import Recipe
from preheat.state.hold import Hold
from preheat.state.records import Release
from preheat.state.release_secrets import require_secrets

_WithEnv = TypeVar("_WithEnv", Recipe, Cluster)


def leaving_units(hold: Hold, others: Sequence[str], beside: bool) -> list[Unit]:
    """The ranks that a change stops before it launches."""
    staying = hold.state().serving if beside else None
    units = (unit for name in (hold.service, *others) for unit in hold.surveyed.units_of(name))
    return [unit for unit in units if not (staying and unit.is_of(staying.plan))]


def checks_for(hold: Hold, release: Release, others: Sequence[str], beside: bool = False) -> Preflight:
    """Refuses at once if a secret is gone. The rest is for preflight to find."""
    require_secrets(release, hold.fleet.secrets)
    leaving = leaving_units(hold, others, beside)
    return Preflight(
        hold.fleet, release.plan, release.pins, None, inspected(hold.fleet, release.plan.nodes), leaving
    )


def lost_supplies(fleet: Fleet, release: Release) -> list[Refused]:
    """For each node that lacks the release's image, mods or weights, the first that it lacks."""
    outcomes = attempts(fleet.nodes(release.plan.nodes), lambda node: check_startable(node, release))
    for error in (each for each in outcomes if each and not isinstance(each, Refused)):
        raise error
    return [each for each in outcomes if isinstance(each, Refused)]


def under_the_key_of(current: Release, release: Release, fleet: Fleet) -> Release:
    """The same clients may call it as may call `current`. To add or drop a guard, it is planned again."""
    guard, plan = current.plan.api, release.plan
    if bool(guard.key_secret) != bool(plan.api.key_secret):
        variable = engine_named(plan.engine).key_env
        recipe = release.recipe.model_copy(update={"recipe": _without(release.recipe.recipe, variable)})
        api = plan.api.model_copy(update={"key_secret": guard.key_secret})
        release = release.model_copy(update={"recipe": recipe, "plan": plan.model_copy(update={"api": api})})
        plan = planned_again(fleet, release, allocation_of(plan), _without(fleet.cluster, variable))
    return release.model_copy(update={"plan": plan.with_key_hash(guard.key_hash)})


def _without(table: _WithEnv, variable: str | None) -> _WithEnv:
    return table.model_copy(
        update={"env": {name: value for name, value in table.env.items() if name != variable}}
    )
