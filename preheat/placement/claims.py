"""What a survey shows to be held, as the allocator takes it."""

from __future__ import annotations

from collections.abc import Collection, Iterator

from preheat.planning.allocation import Allocation, Share, allocation_of
from preheat.planning.allocator.room import Claim
from preheat.spec.cluster import Cluster
from preheat.spec.recipe import MOST_REPLICAS
from preheat.state.holdings import held_by, share_of
from preheat.state.lease import NodeBusy, busy
from preheat.state.replicas import replica_names, replicas_of, service_of
from preheat.state.survey import Survey


def unsettled_nodes(surveyed: Survey) -> set[str]:
    return {name for state in surveyed.states.values() if state.pending for name in state.pending.plan.nodes}


def pending_shares(surveyed: Survey, record: str) -> list[Share]:
    """Of the other records."""
    releases = (state.pending for name, state in surveyed.states.items() if name != record)
    return [share for release in releases if release for share in allocation_of(release.plan).shares]


def claims_against(cluster: Cluster, surveyed: Survey, record: str, replicas: Collection[str]) -> list[Claim]:
    """Those of every other record. A service never displaces its own `replicas`."""
    return [
        Claim(other, allocation, firm=other in replicas)
        for other in surveyed.services
        if other != record
        for allocation in _distinct(held_by(cluster, surveyed, other))
    ]


def _distinct(allocations: Iterator[Allocation]) -> list[Allocation]:
    return list({each.model_dump_json(): each for each in allocations}.values())


def with_other_runs(claims: list[Claim], surveyed: Survey, record: str, own: Collection[str]) -> list[Claim]:
    """With what other runs have locked or reserved. On `own` nodes, taking the lease finds that out."""
    reserved = [
        Claim(other, allocation, firm=True, title=f"a run for {other}")
        for other, allocation in surveyed.reserved.items()
        if other != record
    ]
    locked = [
        Claim(holder.service or "", Allocation(shares=(Share(node=name),)), firm=True, title=str(holder))
        for name, holder in surveyed.leases.items()
        if holder.connected and name not in own
    ]
    twice = [(claim.record, claim.allocation) for claim in reserved]
    return [*(claim for claim in claims if (claim.record, claim.allocation) not in twice), *reserved, *locked]


def busy_with(surveyed: Survey, claim: Claim) -> NodeBusy | None:
    """The refusal that a run may wait out, for a claim that another run has."""
    node = claim.allocation.nodes[0]
    if not claim.title:
        return None
    if claim.record not in surveyed.reserved:
        return busy(node, surveyed.leases[node])
    leases = (each for each in surveyed.service_leases if claim.record in each.reserved)
    holder = next((each.holder for each in leases), None) or surveyed.holder_of(claim.record)
    return busy(node, holder, "the room that it needs") if holder else None


def service_behind(surveyed: Survey, record: str) -> str:
    """A new replica has no record yet that names its service."""
    if surveyed.state(record).releases:
        return service_of(surveyed, record)
    likely = (name for name in surveyed.states if record.startswith(name))
    return next((name for name in likely if record in replica_names(name, MOST_REPLICAS)), record)


def fellow_replicas(surveyed: Survey, record: str) -> list[str]:
    return [name for name in replicas_of(surveyed, service_behind(surveyed, record)) if name != record]


def running_shares(surveyed: Survey) -> list[Share]:
    """A process on these GPUs and ports is preheat's, and the claims say whether it stays."""
    return [share_of(surveyed, unit) or Share(node=unit.node) for unit in surveyed.units if unit.running]
