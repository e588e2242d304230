"""What a record holds of a cluster."""

from __future__ import annotations

from collections.abc import Iterator

from preheat.nodes.units import Unit
from preheat.planning.allocation import Allocation, Share, allocation_of
from preheat.spec.cluster import Cluster
from preheat.state.survey import Survey


def held_by(cluster: Cluster, surveyed: Survey, record: str) -> Iterator[Allocation]:
    """On whole nodes, an interrupted stop-first switch holds nothing: any run may undo it."""
    state = surveyed.state(record)
    pending = state.pending if cluster.share_nodes or (state.journal and state.journal.beside) else None
    if state.is_trial and state.journal and state.journal.undoing:
        pending = None
    yield from (allocation_of(release.plan) for release in (state.serving, pending) if release)
    known = {release.plan.fingerprint for release in (state.serving, state.pending) if release}
    for unit in surveyed.units_of(record):
        share = share_of(surveyed, unit)
        # A run may launch a rank between the reading of its record and the listing of the ranks.
        if unit.running and unit.fingerprint not in known and (share or record not in surveyed.reserved):
            yield Allocation(shares=(share or Share(node=unit.node),))


def share_of(surveyed: Survey, unit: Unit) -> Share | None:
    plans = (release.plan for release in surveyed.state(unit.service).releases if unit.is_of(release.plan))
    return next((allocation_of(plan).on(unit.node) for plan in plans), None)
