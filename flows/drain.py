"""Move the services off a node, and keep new ones away."""

from preheat.errors import Interrupted, PreheatError
from preheat.flows.start import start
from preheat.placement.request import Request
from preheat.progress import Progress
from preheat.rollout.outcome import Outcome
from preheat.rollout.placing import room_for
from preheat.rollout.recovery import current_release
from preheat.state.ledger import hand_on
from preheat.state.replicas import service_of
from preheat.tasks.defining import service_flow
from preheat.tasks.nodes import look_at, mark, tidy_node
from preheat.tasks.rollback import NOT_RESTORED
from preheat.tasks.run import Run, open_run
from preheat.upkeep.drain_report import DrainReport, gateway_warning
from preheat.upkeep.node_drain import records_on


@service_flow("drain")
def drain(node: str, cluster: str, credentials: str | None = None) -> Outcome:
    """Move each service off a node, and keep new ones away until it is resumed. What has no room serves on.

    Args:
        node: The node's name in the cluster. It may be switched off already.
        cluster: A cluster block, a cluster file, or `local`.
        credentials: A credentials block. Default: the one named like the cluster, if any.
    """
    with open_run(cluster, credentials, "") as run:
        records = records_on(mark(run, node, True), node)
        failures = {
            name: error for name in records if (error := _try_to_move(run, name, node, cluster, credentials))
        }
        tidy_node(run, look_at(run, node), node)
        if said := gateway_warning(run.fleet, node):
            run.reporter("gateway")(Progress(said, warning=True))
        report = DrainReport(run.fleet, look_at(run, node), node, records, failures)
        for said in report.crowded:
            run.reporter("move")(Progress(said, warning=True))
        if error := report.error():
            down = any(each.exit_code == NOT_RESTORED for each in failures.values())
            said = f"{node} is not empty, as a service failed" if down else f"{node} is not empty"
            raise run.failed(error, exit_code=NOT_RESTORED if down else 1, message=said)
        return run.conclude("drained", message="; ".join([f"{node} is drained", *report.moves]))


def _try_to_move(
    run: Run, record: str, node: str, cluster: str, credentials: str | None
) -> PreheatError | None:
    """A `start` keeps off drained nodes, so it is the move. One service's trouble holds up no other."""
    surveyed = look_at(run, node)
    if record not in records_on(surveyed, node):
        return None
    state, service = surveyed.state(record), service_of(surveyed, record)
    # A switch that is finished or undone decides what the other replicas should run.
    alone = None if record == service and state.pending else record
    try:
        release = current_release(state)
        room_for(run.fleet, surveyed, release, Request(release.recipe, record))
        run.reporter("move")(Progress(f"moving {record} off {node}"))
        outcome = start(service, cluster, credentials=credentials, seen=state.seq, replica=alone)
    except Interrupted:
        raise
    except PreheatError as error:
        return error
    run.warnings += [said for said in outcome.warnings if said not in run.warnings]
    _keep_results(run, record, node)
    return None


def _keep_results(run: Run, record: str, node: str) -> None:
    """The next deploy is judged against the benchmark and the answers that were taken on the old node."""
    surveyed = look_at(run, node)
    try:
        if node not in surveyed.unread:
            hand_on(run.fleet.node(node), run.fleet.nodes(surveyed.state(record).nodes), record)
    except Interrupted:
        raise
    except PreheatError as error:
        run.reporter("move")(Progress(f"the results of {record} stay on {node}: {error}", warning=True))
