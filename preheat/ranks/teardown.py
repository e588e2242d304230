"""Taking ranks down: drain, stop, save the logs, remove, and wait for the GPUs."""

from __future__ import annotations

import time
from collections.abc import Sequence

from preheat.agent.store import files
from preheat.errors import Interrupted, LeaseLost, PreheatError
from preheat.nodes.fleet import attempts, together
from preheat.nodes.node import AgentError
from preheat.nodes.runtime import runtime_of
from preheat.nodes.units import Unit
from preheat.planning.names import slug
from preheat.planning.plan import Plan, RankSpec
from preheat.progress import Progress, Report, human_seconds, requests_in_words
from preheat.ranks.gpu_release import wait_for_share
from preheat.ranks.saved_logs import LINES_KEPT, new_set, save_log
from preheat.state.hold import Hold
from preheat.state.probe import requests_in_flight

# Once its head has gone a worker has nothing left to finish, and some never notice.
_WORKER_GRACE = 3.0
_GPU_RELEASE = 120.0


def drain(hold: Hold, plan: Plan, report: Report) -> None:
    deadline = time.monotonic() + plan.boot.drain_timeout
    while count := _in_flight(hold, plan):
        if time.monotonic() >= deadline:
            waited = human_seconds(plan.boot.drain_timeout)
            said = f"stopping with {requests_in_words(count)} still in flight after {waited}"
            report(Progress(said, warning=True))
            return
        report(Progress(f"draining {requests_in_words(count)}"))
        hold.fleet.node(plan.api.node).pause(0.2)


def retire(hold: Hold, units: Sequence[Unit], grace: float, report: Report) -> None:
    """Does all it can on every node before it raises."""
    name = new_set()

    def one(unit: Unit, grace: float) -> None:
        node = hold.node(unit.node)
        runtime = runtime_of(node, unit.runtime)
        if unit.running:
            runtime.stop(unit, grace)
        try:
            save_log(node, unit, name, runtime.log(unit, tail=LINES_KEPT).text)
        except AgentError as error:
            report(Progress(f"the log of rank {unit.label} was not saved: {error}", warning=True))
        runtime.remove(unit)
        private = [f"{node.data_dir}/run/{slug(unit.service)}"]
        if hold.fleet.cluster.gateway and any(other.service == unit.service for other in runtime.units()):
            # Another release of the service has its files there too.
            rank = hold.surveyed.rank_of(unit)
            private = [file.host for file in rank.files] if rank else []
        node.remote(files.remove)(private)

    # SGLang's workers wait for rank 0, so the heads go first.
    heads = [unit for unit in units if grace and _may_be_head(hold.surveyed.rank_of(unit))]
    outcomes = attempts(heads, lambda unit: one(unit, grace))
    outcomes += attempts(
        [unit for unit in units if unit not in heads], lambda u: one(u, min(grace, _WORKER_GRACE))
    )
    for error in filter(None, outcomes):
        raise error


def await_free_gpus(hold: Hold, plan: Plan, report: Report) -> None:
    """Those that the plan uses, on the nodes that still answer."""

    def wait(name: str) -> None:
        if not wait_for_share(hold.node(name), plan, _GPU_RELEASE, report):
            report(
                Progress(
                    f"{name}: GPU memory is still held after {human_seconds(_GPU_RELEASE)}", warning=True
                )
            )

    together([node.name for node in hold.nodes if node.name in plan.nodes], wait)


def _may_be_head(rank: RankSpec | None) -> bool:
    return rank is None or rank.is_head


def _in_flight(hold: Hold, plan: Plan) -> int | None:
    """A service that cannot be asked has nothing to drain."""
    if plan.api.node not in (node.name for node in hold.nodes):
        return None
    try:
        return requests_in_flight(hold.fleet, plan)
    except (Interrupted, LeaseLost):
        raise
    except PreheatError:
        return None
