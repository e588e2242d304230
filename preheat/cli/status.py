"""`preheat status`."""

from typing import Annotated

from cyclopts import Parameter

from preheat.cli.options import ClusterOption, JsonOption, ServiceArgument
from preheat.cli.output import out, print_json, printable
from preheat.server.connecting import SURVEY_MODULES, connect

CheckOption = Annotated[
    bool,
    Parameter(help="For cron: print only what should serve and does not, and exit with 1 if there is any."),
]


def status(
    service: ServiceArgument | None = None,
    /,
    *,
    cluster: ClusterOption,
    json: JsonOption = False,
    check: CheckOption = False,
) -> int:
    """Show each service's load and ranks. Without --check, it exits with 1 only when no node answers."""
    with connect(cluster) as fleet:
        fleet.dial_ahead([*SURVEY_MODULES, "facts.activity", "load.metrics"])
        # These are imported while the nodes start their agents.
        from preheat.cli.status_report import print_status, print_warnings
        from preheat.state.status import cluster_status, status_with_load

        found = cluster_status(fleet, service, by_request=True) if check else status_with_load(fleet, service)
    if json:
        print_json(found.model_dump(mode="json"))
    if check:
        for trouble in () if json else found.troubles:
            out.print(printable(trouble))
        return 1 if found.troubles else 0
    answered = any(node.reachable for node in found.nodes)
    if answered and not json:
        print_status(found, cluster, whole=service is None)
    print_warnings(found, cluster)
    return 0 if answered else 1
