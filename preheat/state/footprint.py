"""What a run must lock, and whose records it may have to change. Pure."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from preheat.planning.allocation import Allocation, Share, allocation_of, clashes
from preheat.spec.cluster import Cluster
from preheat.state.records import Release
from preheat.state.replicas import service_of
from preheat.state.survey import Survey, accounts_for


@dataclass(frozen=True)
class Want:
    """What a run wants for one record."""

    record: str
    nodes: tuple[str, ...] = ()
    allocation: Allocation | None = None
    displaced: tuple[str, ...] = ()
    """Records that must stop for it, whether or not they clash with it."""

    def given(self, choice: Sequence[str] | Allocation) -> Want:
        if isinstance(choice, Allocation):
            return replace(self, nodes=choice.nodes, allocation=choice)
        return replace(self, nodes=tuple(choice), allocation=None)


def neighbours(cluster: Cluster, surveyed: Survey, want: Want) -> list[str]:
    """The record itself, and each other that has something where it wants to be."""

    def in_the_way(name: str) -> bool:
        if not cluster.share_nodes:
            return not footprint(surveyed, name).isdisjoint(want.nodes)
        wanted = want.allocation
        return wanted is not None and any(clashes(wanted, each, cluster) for each in _taken(surveyed, name))

    return list(dict.fromkeys([want.record, *filter(in_the_way, surveyed.services), *want.displaced]))


def records_at_stake(cluster: Cluster, surveyed: Survey, want: Want) -> list[str]:
    """The neighbours, and those that an undo of their switches would start again."""
    near = neighbours(cluster, surveyed, want)
    return list(dict.fromkeys(each for name in near for each in (name, *surveyed.state(name).to_restore)))


def services_at_stake(cluster: Cluster, surveyed: Survey, want: Want) -> set[str]:
    return {service_of(surveyed, name) for name in records_at_stake(cluster, surveyed, want)}


def reach(cluster: Cluster, surveyed: Survey, want: Want) -> set[str]:
    """The nodes that it wants, and every other that a change to them may have to touch."""
    state = surveyed.state(want.record)
    last = {*state.nodes, *state.unstopped} - set(surveyed.leases) - set(surveyed.unreachable)
    near = (footprint(surveyed, name) for name in neighbours(cluster, surveyed, want))
    return set(want.nodes).union(last & set(cluster.node_names), *near)


def footprint(surveyed: Survey, record: str) -> set[str]:
    state = surveyed.state(record)
    planned = {name for release in _standing(surveyed, record) for name in release.plan.nodes}
    own = {unit.node for unit in surveyed.units_of(record) if not state.releases or accounts_for(state, unit)}
    # A leftover on a node where another run is at work can wait.
    return planned | (own - set(surveyed.leases))


def _standing(surveyed: Survey, record: str) -> list[Release]:
    state = surveyed.state(record)
    stopped = (surveyed.state(name).current for name in state.to_restore)
    return list(filter(None, [state.serving, state.pending, state.outgoing, *stopped]))


def _taken(surveyed: Survey, record: str) -> Iterable[Allocation]:
    """A rank that no release accounts for may be anywhere on its node."""
    state = surveyed.state(record)
    yield from (allocation_of(release.plan) for release in _standing(surveyed, record))
    for unit in (unit for unit in surveyed.units_of(record) if unit.running):
        if plans := [each.plan for each in state.releases if each.plan.fingerprint == unit.fingerprint]:
            yield allocation_of(plans[0])
        elif not surveyed.holder_of(service_of(surveyed, record)):
            yield Allocation(shares=(Share(node=unit.node),))
