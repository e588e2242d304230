"""`preheat node drain` and `node resume`."""

from typing import Annotated

from cyclopts import Parameter

from preheat.cli.options import ClusterOption, JsonOption
from preheat.cli.running import report_outcome, run_flow
from preheat.server.stored import find_cluster

NodeArgument = Annotated[str, Parameter(help="The node's name in the cluster file.")]


def drain(node: NodeArgument, /, *, cluster: ClusterOption, json: JsonOption = False) -> int:
    """Move each service off a node, and keep new ones away until `preheat node resume`.

    A service with no room elsewhere goes on serving there, and the exit code is then 1.
    """
    return _run("drain", node, cluster, json)


def resume(node: NodeArgument, /, *, cluster: ClusterOption, json: JsonOption = False) -> int:
    """Let a drained node take services again. Those that were moved off it stay where they are."""
    return _run("resume", node, cluster, json)


def _run(flow: str, node: str, cluster: str, json: bool) -> int:
    # A mistake in the name should not wait for a Prefect server to start.
    find_cluster(cluster).node(node)
    return report_outcome(run_flow(flow, node=node, cluster=cluster), cluster, json, flow)
