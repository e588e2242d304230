"""The new weights into every node's page cache, while the old release still serves."""

from __future__ import annotations

from preheat.ranks.preload import preload
from preheat.rollout.change import Change
from preheat.rollout.preloading import nodes_to_preload
from preheat.rollout.switch import Switch
from preheat.tasks.defining import stage_task
from preheat.tasks.run import Run


def preload_weights(run: Run, switch: Switch, change: Change) -> None:
    # Prefect would walk the whole of a release that it was given as a parameter.
    @stage_task("preload")
    def read(run: Run, node: str) -> None:
        with run.timed("preload", node) as report:
            preload(run.fleet.node(node), change.target, report)

    run.join([read.submit(run, name) for name in nodes_to_preload(switch, change)], fail_fast=True)
