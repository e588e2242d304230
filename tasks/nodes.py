"""The steps that a node's drain and its resume have in common."""

from __future__ import annotations

from preheat.errors import Interrupted, PreheatError
from preheat.progress import Progress
from preheat.state.removals import unfinished
from preheat.state.replicas import service_of
from preheat.state.survey import Survey, survey
from preheat.tasks.defining import stage_task
from preheat.tasks.removing import finish_removals
from preheat.tasks.run import Run
from preheat.tasks.switch import tidy
from preheat.upkeep.node_drain import mark_node, untidy_on


def look_at(run: Run, node: str) -> Survey:
    """At the whole cluster, with the patience for this node that a drained one is otherwise denied."""
    return survey(run.fleet, hurried=True, needed=[run.fleet.node(node).name])


@stage_task("mark")
def mark(run: Run, node: str, drained: bool) -> Survey:
    """Returns the cluster as it was before."""
    with run.timed("mark", node) as report:
        surveyed = look_at(run, node)
        mark_node(run.fleet, surveyed, node, drained, report)
        return surveyed


def tidy_node(run: Run, surveyed: Survey, node: str) -> None:
    """Remove the ranks that are there only because it was away when their service moved or stopped."""
    if removals := unfinished(surveyed):
        finish_removals(run, removals)
    for record in untidy_on(surveyed, node):
        try:
            tidy(run, service_of(surveyed, record), record)
        except Interrupted:
            raise
        except PreheatError as error:
            run.reporter("tidy")(Progress(f"what {record} left on {node} stays: {error}", warning=True))
