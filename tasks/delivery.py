"""Weights, the image, and caches and mods: to every node, side by side."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any

from prefect import State
from prefect.futures import PrefectFuture

from preheat.errors import TransientFault
from preheat.nodes.fleet import together
from preheat.nodes.node import Node
from preheat.preflight.preview import Preview
from preheat.progress import Report
from preheat.spec.sources import LoadedRecipe
from preheat.state.records import Release
from preheat.supply import jit_cache
from preheat.supply.images.delivery import ImageDelivery
from preheat.supply.mounts import prepare_mounts
from preheat.supply.pins import describe_image
from preheat.supply.weights.delivery import WeightsDelivery
from preheat.tasks.defining import stage_task
from preheat.tasks.run import Run

Work = Callable[[Node, Report], object]


def is_transient(_task: object, _task_run: object, state: State[Any]) -> bool:
    return isinstance(state.data, TransientFault)


_RETRIES = {"retries": 2, "retry_delay_seconds": [2, 15], "retry_condition_fn": is_transient}


@stage_task("weights", **_RETRIES)
def _weights(run: Run, node: str, deliver: Work) -> None:
    with run.timed("weights", node) as report:
        deliver(run.fleet.node(node), report)


@stage_task("image", **_RETRIES)
def _image(run: Run, node: str, deliver: Work) -> None:
    with run.timed("image", node) as report:
        deliver(run.fleet.node(node), report)


@stage_task("mounts")
def _mounts(run: Run, node: str, prepare: Work) -> None:
    with run.timed("mounts", node) as report:
        prepare(run.fleet.node(node), report)


def deliver(run: Run, draft: Preview, recipe: LoadedRecipe, *, verify: bool = False) -> None:
    plan, pins, fleet = draft.plan, draft.pins, run.fleet
    nodes = fleet.nodes(plan.nodes)
    with contextlib.ExitStack() as stack:
        weights = stack.enter_context(WeightsDelivery(nodes, plan, pins, fleet.cluster, verify=verify))
        futures: list[PrefectFuture[None]] = []
        # Layers take the uplink first, so that Docker unpacks them while the weights arrive.
        if pins.image:
            addresses = {layout.node: layout.fabric_ip for layout in plan.layouts}
            image = stack.enter_context(ImageDelivery(nodes, pins.image, recipe, fleet, addresses=addresses))
            futures += [_image.submit(run, name, image.deliver) for name in plan.nodes]
        futures += [_weights.submit(run, name, weights.deliver) for name in plan.nodes]
        for name in plan.nodes:
            futures.append(
                _mounts.submit(run, name, lambda node, say: prepare_mounts(node, plan, recipe, say))
            )
        run.join(futures, fail_fast=True)
    if pins.image and pins.image.entrypoint is None:
        draft.repin(pins.model_copy(update={"image": describe_image(nodes[0], pins.image)}))


def mend_weights(run: Run, draft: Preview) -> None:
    """A running service has all else that it needs, but a weight file may have changed under it."""
    nodes = run.fleet.nodes(draft.plan.nodes)
    with WeightsDelivery(nodes, draft.plan, draft.pins, run.fleet.cluster) as weights:
        run.join([_weights.submit(run, node.name, weights.deliver) for node in nodes], fail_fast=True)


def inherit_cache(run: Run, release: Release, previous: Release | None) -> bool:
    """Returns whether any node's cache was seeded."""

    @stage_task("inherit cache")
    def inherit() -> bool:
        with run.timed("inherit") as report:
            nodes = run.fleet.nodes(release.plan.nodes)
            return any(together(nodes, lambda node: jit_cache.inherit(node, release, previous, report)))

    return bool(release.plan.cache.inherit and previous) and inherit()
