"""Which of a cluster's nodes can work together, and how many of them a recipe takes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from preheat.errors import InputError
from preheat.planning.facts import NodeFacts
from preheat.planning.topology import Team, teams
from preheat.spec.cluster import Cluster
from preheat.spec.hardware import Hardware, hardware_named
from preheat.spec.recipe import Recipe

_MOST_GPUS_ASSUMED = 16


@dataclass(frozen=True)
class Kind:
    """Nodes that may share a service: one hardware type, and for a generic type one GPU and processor."""

    hardware: Hardware
    detected: str | None
    gpus: Mapping[str, int | None]
    """How many each node has. None where neither the cluster file nor the node has said."""

    def __str__(self) -> str:
        return self.hardware.name + (f" ({self.detected})" if self.detected else "")


@dataclass(frozen=True)
class Pool:
    """The nodes of one kind that have `slots` GPUs or more, and the recipe laid out for that many."""

    kind: Kind
    slots: int
    teams: Sequence[Team]

    @property
    def nodes(self) -> list[str]:
        return [name for name, count in self.kind.gpus.items() if (count or self.slots) >= self.slots]

    @property
    def need(self) -> int:
        return sum(team.shape.nodes for team in self.teams)

    @property
    def is_large_enough(self) -> bool:
        return self.need <= len(self.nodes)

    @property
    def is_assumed(self) -> bool:
        return self.slots not in self.kind.gpus.values()


def kinds(cluster: Cluster, names: Sequence[str], facts: Mapping[str, NodeFacts]) -> list[Kind]:
    """A generic node whose GPUs are not known could be of any kind of its type, so it is in each."""
    types, detected, counts = {}, {}, {}
    for node in map(cluster.node, names):
        types[node.name] = hardware = hardware_named(node.hardware)
        known = facts.get(node.name)
        counts[node.name] = node.slots or (known.gpu_count if known else None)
        if hardware.is_generic and known and known.gpu_model:
            detected[node.name] = f"{known.gpu_model}, {known.architecture}"
    told_apart = {types[name].name for name in detected}
    labels = dict.fromkeys(
        (types[name].name, detected.get(name))
        for name in names
        if name in detected or types[name].name not in told_apart
    )
    return [
        Kind(
            hardware_named(title),
            gpu,
            {
                name: counts[name]
                for name in names
                if (types[name].name, detected.get(name, gpu)) == (title, gpu)
            },
        )
        for title, gpu in labels
    ]


def pools(recipe: Recipe, cluster: Cluster, facts: Mapping[str, NodeFacts]) -> list[Pool]:
    """Every way to lay the recipe out, the best first, whether or not the cluster has nodes enough."""
    return _laid_out(recipe, cluster, facts)[0]


def large_enough(recipe: Recipe, cluster: Cluster, facts: Mapping[str, NodeFacts]) -> list[Pool]:
    """The pools that could hold the recipe if all their nodes were free. There is at least one."""
    found, refusals = _laid_out(recipe, cluster, facts)
    if enough := [pool for pool in found if pool.is_large_enough]:
        return enough
    shortest = {str(pool.kind): pool for pool in reversed(found)}.values()
    if len(found[0].nodes) == len(cluster.nodes):
        raise ValueError(_miscounted(found[0], f"cluster {cluster.name} has {len(cluster.nodes)}"))
    reasons = [
        f"it needs {pool.need} {pool.kind} nodes with {_gpus(pool.slots)}, and finds {', '.join(pool.nodes)}"
        for pool in reversed(shortest)
    ]
    raise ValueError(_no_kind(cluster, [*reasons, *refusals]))


def pool_of(recipe: Recipe, cluster: Cluster, names: Sequence[str], facts: Mapping[str, NodeFacts]) -> Pool:
    """The layout that fills exactly these nodes."""
    kind, *others = among = kinds(cluster, names, facts)
    if others:
        listed = "; ".join(f"{each}: {', '.join(each.gpus)}" for each in among)
        raise InputError(
            f"a service runs on nodes of one kind, and these are of {len(among)}: {listed}",
            hint="Name nodes of one kind with --nodes.",
        )
    _suited(
        recipe, cluster, among, f"{names[0]} is" if len(kinds(cluster, cluster.node_names, {})) > 1 else None
    )
    fewest = min(filter(None, kind.gpus.values()), default=_MOST_GPUS_ASSUMED)
    found = _pools_in(kind, recipe, cluster, [slots for slots in _slots(kind) if slots <= fewest])
    if exact := [pool for pool in found if pool.need == len(names)]:
        return exact[0]
    is_too_small = len(names) == len(cluster.nodes) < found[0].need
    have = f"cluster {cluster.name} has" if is_too_small else "--nodes names"
    raise ValueError(_miscounted(found[0], f"{have} {len(names)}"))


def for_one_vendor(pools: Sequence[Pool], wanted: set[str]) -> list[Pool]:
    """An image is built for one vendor's GPUs, so a service does not spill onto another's."""
    vendor = pools[0].kind.hardware.vendor
    return [pool for pool in pools if pool.kind.hardware.vendor == vendor or wanted.intersection(pool.nodes)]


def _laid_out(
    recipe: Recipe, cluster: Cluster, facts: Mapping[str, NodeFacts]
) -> tuple[list[Pool], list[str]]:
    """With the reason why each other kind cannot run it."""
    found: list[Pool] = []
    refusals: dict[str, str] = {}
    for kind in _suited(recipe, cluster, kinds(cluster, cluster.node_names, facts)):
        try:
            found += _pools_in(kind, recipe, cluster, list(_slots(kind)))
        except ValueError as error:
            refusals.setdefault(str(error), f"on {kind}, {error}")
    if not found:
        raise ValueError(
            next(iter(refusals)) if len(refusals) == 1 else _no_kind(cluster, [*refusals.values()])
        )
    usual = hardware_named(cluster.hardware).vendor
    found.sort(key=lambda pool: (pool.kind.hardware.vendor != usual, pool.kind.hardware.vendor is None))
    return found, list(refusals.values())


def _suited(recipe: Recipe, cluster: Cluster, among: list[Kind], subject: str | None = None) -> list[Kind]:
    if suited := [kind for kind in among if kind.hardware.runs(recipe.hardware)]:
        return suited
    names = list(dict.fromkeys(kind.hardware.name for kind in among))
    raise ValueError(
        f"hardware: the recipe is for {recipe.hardware}, and {subject or f'cluster {cluster.name} is'} "
        f"{' and '.join(names)}; see `preheat recipes --hardware {names[0]}`"
    )


def _slots(kind: Kind) -> Iterator[int]:
    """Where a count is not known, any could be right. The type's usual one is tried first."""
    known = sorted(set(filter(None, kind.gpus.values())), reverse=True)
    yield from known
    if None in kind.gpus.values():
        usual = kind.hardware.gpus_per_node
        # Among smaller machines, those with 4, 2 or 1 are the likeliest.
        fewer = sorted(range(usual - 1, 0, -1), key=int.bit_count)
        guesses = (*range(usual, _MOST_GPUS_ASSUMED + 1), *fewer)
        yield from (count for count in guesses if count not in known)


def _pools_in(kind: Kind, recipe: Recipe, cluster: Cluster, counts: Sequence[int]) -> list[Pool]:
    found, errors = [], {}
    for slots in counts:
        try:
            found.append(Pool(kind, slots, teams(recipe, cluster, kind.hardware, slots)))
        except ValueError as error:
            errors[slots] = error
    if not found:
        raise errors[max(errors)]
    return found


def _miscounted(pool: Pool, have: str) -> str:
    text = f"required_nodes: the recipe needs {pool.need} node{'s' * (pool.need > 1)}, and {have}"
    if not pool.kind.hardware.count_varies:
        return text
    if pool.is_assumed:
        return f"{text}, if a node has {_gpus(pool.slots)}; gpus_per_node in the cluster file says how many"
    return f"{text}, with {_gpus(pool.slots)} a node"


def _no_kind(cluster: Cluster, reasons: Sequence[str]) -> str:
    listed = "; ".join(reasons)
    return f"a service runs on nodes of one kind, and none in cluster {cluster.name} will do: {listed}"


def _gpus(count: int) -> str:
    return f"{count} GPU{'s' * (count > 1)}"
