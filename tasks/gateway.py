"""The gateway's part in a run."""

from __future__ import annotations

from preheat.agent.load import web
from preheat.errors import PreheatError
from preheat.gateway.leftover import leftover_warnings
from preheat.planning.plan import Plan
from preheat.progress import Progress
from preheat.rollout.gateway import ensure_gateway
from preheat.rollout.routing import route_all, tolerating
from preheat.state.survey import Survey
from preheat.tasks.defining import stage_task
from preheat.tasks.run import Run

# SGLang's /health generates a token, and can take 20 s.
_REACH_TIMEOUT = 40


def open_gateway(run: Run, surveyed: Survey) -> None:
    """Start it, or bring it up to date with the cluster file and the records."""

    @stage_task("gateway")
    def start() -> None:
        with run.timed("gateway") as report:
            ensure_gateway(run.fleet, report)
            route_all(run.fleet, report, surveyed)

    if run.fleet.cluster.gateway:
        start()
    for said in leftover_warnings(run.fleet, surveyed.unreachable):
        run.reporter("gateway")(Progress(said, warning=True))


def revive_gateway(run: Run) -> bool:
    """Start one that has died, unless it was stopped on purpose. False, with a warning, if that fails."""
    report = run.reporter("gateway")

    def revive() -> None:
        if ensure_gateway(run.fleet, report, replace=False):
            report(Progress("the gateway was not running, and has been started", warning=True))
            route_all(run.fleet, report)

    return not run.fleet.cluster.gateway or tolerating(revive, "the gateway could not be started", report)


def require_reach(run: Run, plan: Plan) -> None:
    """The gates ask on the release's own node. Clients will ask from the gateway's."""
    node = run.fleet.cluster.gateway_node
    if node in (None, plan.api.node):
        return
    get = run.fleet.node(str(node)).remote(web.get)
    reply = get(plan.api.endpoint + plan.api_rank.health_path, _REACH_TIMEOUT)
    if reply["status"] != 200:
        why = reply["status"] or reply["error"]
        raise PreheatError(
            f"the gateway cannot reach the new release at {plan.api.endpoint}: {why}",
            node=node,
            stage="route",
            hint=f"Open that port from {node} to {plan.api.node}, or give the recipe another `host`.",
        )
