"""Going to a release that has passed before. Its record is enough, unless a node has lost its files."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeVar

from preheat.engines import engine_named
from preheat.errors import Refused
from preheat.nodes.fleet import Fleet, attempts
from preheat.planning.planner import make_plan
from preheat.preflight.checklist import Preflight
from preheat.preflight.preview import facts_of, inspected
from preheat.ranks.launch import check_startable
from preheat.spec.cluster import Cluster
from preheat.spec.recipe import Recipe
from preheat.state.hold import Hold
from preheat.state.records import Release
from preheat.state.release_secrets import require_secrets

_WithEnv = TypeVar("_WithEnv", Recipe, Cluster)


def checks_for(hold: Hold, release: Release, others: Sequence[str]) -> Preflight:
    """Refuses at once if a secret is gone. The rest is for preflight to find."""
    require_secrets(release, hold.fleet.secrets)
    leaving = [unit for name in (hold.service, *others) for unit in hold.surveyed.units_of(name)]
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
        plan = make_plan(
            recipe,
            _without(fleet.cluster, variable),
            service=plan.service,
            nodes=plan.nodes,
            pins=release.pins,
            facts=facts_of(fleet, inspected(fleet, plan.nodes)),
            api_key=bool(guard.key_secret),
            former_names=plan.former_names,
        )
        release = release.model_copy(update={"recipe": recipe})
    return release.model_copy(update={"plan": plan.with_key_hash(guard.key_hash)})


def _without(table: _WithEnv, variable: str | None) -> _WithEnv:
    return table.model_copy(
        update={"env": {name: value for name, value in table.env.items() if name != variable}}
    )
