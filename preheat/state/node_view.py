"""Asking one node for its records, its lease and its ranks."""

from __future__ import annotations

from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

from preheat.errors import Interrupted, LeaseLost, NodeUnreachable, PreheatError, Refused
from preheat.nodes.fleet import in_background
from preheat.nodes.node import Node
from preheat.nodes.runtime import runtime_of
from preheat.nodes.units import Unit
from preheat.spec.cluster import Cluster
from preheat.state.lease import Holder, holder_of
from preheat.state.ledger import NodeRecords, read_records
from preheat.state.shared_lease import ServiceLease, leases_on

_ENDS_THE_RUN = (Refused, Interrupted, LeaseLost)


@dataclass(frozen=True)
class NodeView:
    """What one node said. Its records may have been read although its Docker gave no answer."""

    stored: NodeRecords | None = None
    holder: Holder | None = None
    units: tuple[Unit, ...] = ()
    error: PreheatError | None = None
    late: bool = False
    """The survey went on without waiting for it to answer or fail."""
    service_leases: tuple[ServiceLease, ...] = ()


class _Late(NodeUnreachable):
    pass


class Query:
    """Its two halves run side by side, so that a Docker that hangs hides no record."""

    def __init__(self, node: Node, cluster: Cluster) -> None:
        self._name = node.name
        self.records = in_background(lambda: _records(node, cluster))
        self.ranks = in_background(lambda: runtime_of(node, cluster.runtime).units())

    def view(self) -> NodeView:
        """With what has come so far."""
        if error := self._trouble(self.records, "the node"):
            return NodeView(error=error, late=isinstance(error, _Late))
        stored, holder, leases = self.records.result()
        error = self._trouble(self.ranks, "Docker")
        units = () if error else tuple(self.ranks.result())
        return NodeView(stored, holder, units, error, isinstance(error, _Late), leases)

    def _trouble(self, future: Future[Any], who: str) -> PreheatError | None:
        if not future.done():
            hint = "Look on the node for a hung daemon or filesystem."
            return _Late(f"{who} did not answer in time", node=self._name, hint=hint)
        error = future.exception()
        if error is None or (isinstance(error, PreheatError) and not isinstance(error, _ENDS_THE_RUN)):
            return error
        raise error


def _records(node: Node, cluster: Cluster) -> tuple[NodeRecords, Holder | None, tuple[ServiceLease, ...]]:
    if cluster.share_nodes:
        # A run that ends between two reads must be seen in its reservation or in its record.
        _, before = leases_on(node)
        stored, (holder, after) = read_records(node, cluster.name), leases_on(node)
        leases = {each.service: each for each in (*before, *after)}
    else:
        stored, holder, leases = read_records(node, cluster.name), holder_of(node), {}
    return stored, holder if holder and not holder.is_dead else None, tuple(leases.values())
