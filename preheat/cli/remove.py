"""`preheat remove`."""

import sys
from collections.abc import Iterator

from preheat.cli.options import ClusterOption, JsonOption, ServiceArgument
from preheat.cli.output import agreed, command_line, err, out, printable
from preheat.cli.running import report_outcome, run_flow
from preheat.errors import Refused
from preheat.rollout.change import model_names
from preheat.server.connecting import connect
from preheat.spec.cluster import Cluster
from preheat.state.condition import judge
from preheat.state.removals import records_of, require_removable
from preheat.state.survey import Survey, survey


def remove(
    service: ServiceArgument, /, *, cluster: ClusterOption, yes: bool = False, json: JsonOption = False
) -> int:
    """Drain and stop a service, and forget it. `preheat prune` then frees its weights and image.

    Args:
        yes: Do not ask. Off a terminal, nothing is removed without it.
    """
    with connect(cluster) as fleet:
        surveyed = survey(fleet, about=service)
    require_removable(surveyed, service)
    err.print(printable(f"This removes {service} from {fleet.cluster.name}:"))
    for label, value in _what_goes(fleet.cluster, surveyed, service):
        err.print(printable(f"  {label:<10}{value}"))
    if not yes:
        _ask(service)
    outcome = run_flow("remove", service=service, cluster=cluster)
    code = report_outcome(outcome, cluster, json, "removal")
    if not code:
        (err if json else out).print(
            printable(f"  {'next':<10}`{command_line(cluster, 'prune')}` frees its disk")
        )
    return code


def _what_goes(cluster: Cluster, surveyed: Survey, service: str) -> Iterator[tuple[str, str]]:
    for number, name in enumerate(records_of(surveyed, service)):
        state = surveyed.state(name)
        nodes = dict.fromkeys((*state.nodes, *(unit.node for unit in surveyed.units_of(name))))
        named = (f"{node} (does not answer)" if surveyed.trouble_with(node) else node for node in nodes)
        where = f" on {', '.join(named)}" if nodes else ""
        yield "" if number else "service", f"{name}, {judge(surveyed, name).condition}{where}"
    if (serving := surveyed.state(service).serving) and cluster.gateway:
        yield "gateway", f"{', '.join(sorted(model_names(serving.plan, serving.recipe.recipe)))} will get 404"
    yield "records", "its releases, history, benchmarks and saved logs"


def _ask(service: str) -> None:
    if not sys.stdin.isatty():
        raise Refused(f"{service} was not removed, as there is no terminal to ask on", hint="Pass --yes.")
    if not agreed(f"Remove {service}? It cannot be undone."):
        raise Refused(f"{service} was not removed")
