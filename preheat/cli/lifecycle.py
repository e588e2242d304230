"""`preheat stop`, `start` and `rollback`."""

from typing import Annotated, Any

from cyclopts import Parameter

from preheat.cli.options import ClusterOption, JsonOption, ReplaceOption, ServiceArgument
from preheat.cli.output import command_line
from preheat.cli.running import report_outcome, run_flow
from preheat.errors import InputError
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
    to: Annotated[
        str | None, Parameter(help="A release that `history` lists, by the start of its id or image digest.")
    ] = None,
) -> int:
    """Go back to the previous release, or to an earlier one. It needs no recipe file."""
    # An unset variable in a script must not stand for the previous release.
    if to is not None and not to.strip():
        hint = f"`{command_line(cluster, 'history', service)}` lists the releases."
        raise InputError("--to is empty; give the start of a release's id or image digest", hint=hint)
    return _run("rollback", service, cluster, json, replace=replace, force=force, to=to)


def _run(flow: str, service: str, cluster: str, json: bool, **parameters: Any) -> int:
    # A mistake in the file should not wait for a Prefect server to start.
    find_cluster(cluster)
    return report_outcome(run_flow(flow, service=service, cluster=cluster, **parameters), cluster, json, flow)
