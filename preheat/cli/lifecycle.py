"""`preheat stop`, `start` and `rollback`."""

from typing import Annotated, Any

from cyclopts import Parameter

from preheat.cli.options import ClusterOption, JsonOption, ReplaceOption, ServiceArgument
from preheat.cli.running import report_outcome, run_flow
from preheat.server.stored import find_cluster


def stop(service: ServiceArgument, /, *, cluster: ClusterOption, json: JsonOption = False) -> int:
    """Drain a service and stop it. Its release stays recorded."""
    return _run("stop", service, cluster, json)


def start(
    service: ServiceArgument,
    /,
    *,
    cluster: ClusterOption,
    force: Annotated[bool, Parameter(help="Restart the ranks even if they work.")] = False,
    replace: ReplaceOption = False,
    json: JsonOption = False,
) -> int:
    """Start the recorded release after a stop or a reboot, or settle an interrupted deploy."""
    return _run("start", service, cluster, json, relaunch=force, replace=replace)


def rollback(
    service: ServiceArgument,
    /,
    *,
    cluster: ClusterOption,
    replace: ReplaceOption = False,
    force: Annotated[
        bool, Parameter(help="Go on even if the present release could not be restored.")
    ] = False,
    json: JsonOption = False,
) -> int:
    """Go back to the previous release. It needs no registry, Hub or recipe file."""
    return _run("rollback", service, cluster, json, replace=replace, force=force)


def _run(flow: str, service: str, cluster: str, json: bool, **parameters: Any) -> int:
    # A mistake in the file should not wait for a Prefect server to start.
    find_cluster(cluster)
    return report_outcome(run_flow(flow, service=service, cluster=cluster, **parameters), cluster, json, flow)
