"""What a recipe asks of the GPUs of each node that it takes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from preheat.planning.plan import VISIBLE, visible_gpus
from preheat.planning.topology import Team
from preheat.spec.cluster import Cluster
from preheat.spec.recipe import Recipe


@dataclass(frozen=True)
class Demand:
    gpus: int | None = None
    """How many. None is the whole node."""
    part_gb: float | None = None
    among: tuple[int, ...] | None = None
    """The only GPUs that will do."""
    by_number: bool = False
    """The recipe names them, and takes all that it names."""


def demands(recipe: Recipe, cluster: Cluster, teams: Sequence[Team]) -> list[Demand]:
    """One for each node, in the order of the ranks."""
    if recipe.gpu_memory_gb and not cluster.share_nodes:
        raise ValueError(
            f"gpu_memory_gb: cluster {cluster.name} gives each service whole nodes; "
            "set share_nodes = true in the cluster file, or remove this key"
        )
    return [
        _demand(recipe, cluster, team) if cluster.share_nodes else Demand()
        for team in teams
        for _ in range(team.shape.nodes)
    ]


def _demand(recipe: Recipe, cluster: Cluster, team: Team) -> Demand:
    """The recipe's variable asks for those GPUs. The cluster's sets aside those that services may have."""
    count, part = team.gpus // team.shape.nodes, recipe.gpu_memory_gb
    for env in (team.env, cluster.env):
        if not (variable := choosing_variable(env)):
            continue
        named = visible_gpus({name: value for name, value in env.items() if isinstance(value, str)})
        if named is None and part:
            raise ValueError(f"gpu_memory_gb: {variable} should give GPUs by number, for one to be shared")
        if named is None:
            return Demand()
        named = tuple(dict.fromkeys(named))
        if len(named) < count:
            raise ValueError(
                f"env.{variable}: it names {len(named)} of the {count} GPUs that the recipe needs on a node"
            )
        return (
            Demand(len(named), part, named, by_number=True) if env is team.env else Demand(count, part, named)
        )
    return Demand(count, part)


def choosing_variable(env: Mapping[str, object]) -> str | None:
    return next((name for name in VISIBLE if name in env), None)
