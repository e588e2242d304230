"""What `status` and `history` report."""

from preheat.state.condition import Condition
from preheat.state.status.cluster import Status, cluster_status
from preheat.state.status.history import History, service_history
from preheat.state.status.monitor import status_after_a_run, status_with_load
from preheat.state.status.nodes import NodeStatus
from preheat.state.status.replica import RankStatus, ReplicaStatus
from preheat.state.status.service import ServiceStatus, places_in_words

__all__ = [
    "Condition",
    "History",
    "NodeStatus",
    "RankStatus",
    "ReplicaStatus",
    "ServiceStatus",
    "Status",
    "cluster_status",
    "places_in_words",
    "service_history",
    "status_after_a_run",
    "status_with_load",
]
