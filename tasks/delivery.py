"""Weights, the image, and caches and mods: to every node, side by side."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

from prefect import State
from prefect.futures import PrefectFuture

from preheat.errors import Interrupted, LeaseLost, PreheatError, Refused, TransientFault
from preheat.nodes.fleet import together
from preheat.nodes.node import Node
from preheat.planning.pins import Pins
from preheat.planning.plan import Plan
from preheat.preflight.preview import Preview
from preheat.progress import Progress, Report
from preheat.rollout.recorded import lost_supplies
from preheat.spec.loading import LoadedRecipe
from preheat.state.hold import Hold
from preheat.state.records import Release
from preheat.supply import jit_cache
from preheat.supply.images.delivery import ImageDelivery
from preheat.supply.kept_folders import with_kept_folders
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
    pins = draft.pins
    _deliver(run, draft.plan, pins, recipe, draft.recorded_plans, verify=verify)
    if pins.image and pins.image.entrypoint is None:
        described = describe_image(run.fleet.node(draft.plan.nodes[0]), pins.image)
        draft.repin(pins.model_copy(update={"image": described}))


def resupply(run: Run, hold: Hold, release: Release) -> None:
    """Fetch again, by its pins, what a recorded release's nodes have lost. Other nodes are asked first."""
    lost = lost_supplies(run.fleet, release)
    if not lost:
        return
    # A release that moves, or that another replica takes, has lost nothing on its new nodes.
    recorded = release.launch in (each.launch for each in hold.state(release.plan.service).releases)
    for loss in lost if recorded else ():
        run.reporter("supplies")(Progress(f"{loss}; fetching it again", warning=True))
    others = [
        name for name in hold.surveyed.views if name not in (*release.plan.nodes, *hold.surveyed.unreachable)
    ]
    answering = run.fleet.nodes(name for name in hold.surveyed.views if name not in hold.surveyed.unread)
    recipe = with_kept_folders(answering, release)
    # The other nodes need not be on the same fabric, so a failure is tried again without them.
    for peers in dict.fromkeys([tuple(others), ()]):
        try:
            _deliver(run, release.plan, release.pins, recipe, [release.plan], peers=peers)
            return
        except (Interrupted, LeaseLost):
            raise
        except PreheatError as error:
            failure = error
            hold.resume()
    raise Refused(
        f"{lost[0].message}, and could not be fetched again: {failure.message}"
        if recorded
        else failure.message,
        node=lost[0].node,
        stage=failure.stage,
        hint=failure.hint or "Deploy its recipe again.",
    )


def mend_supplies(run: Run, hold: Hold, release: Release) -> None:
    """For a release that serves: it needs nothing now, but could not be restarted."""
    try:
        resupply(run, hold, release)
    except Refused as error:
        run.reporter("supplies")(Progress(f"{error}. It serves, but could not be restarted.", warning=True))


def _deliver(
    run: Run,
    plan: Plan,
    pins: Pins,
    recipe: LoadedRecipe,
    recorded: Sequence[Plan],
    *,
    verify: bool = False,
    peers: Sequence[str] = (),
) -> None:
    fleet = run.fleet
    nodes, others = fleet.nodes(plan.nodes), fleet.nodes(peers)

    def mount(node: Node, report: Report) -> None:
        prepare_mounts(node, plan, recipe, report, [*nodes, *others], recorded)

    with contextlib.ExitStack() as stack:
        weights = stack.enter_context(WeightsDelivery(nodes, plan, pins, fleet.cluster, verify, others))
        futures: list[PrefectFuture[None]] = []
        # Layers take the uplink first, so that Docker unpacks them while the weights arrive.
        if pins.image:
            addresses = {layout.node: layout.fabric_ip for layout in plan.layouts}
            image = stack.enter_context(ImageDelivery(nodes, pins.image, recipe, fleet, addresses, others))
            futures += [_image.submit(run, name, image.deliver) for name in plan.nodes]
        futures += [_weights.submit(run, name, weights.deliver) for name in plan.nodes]
        futures += [_mounts.submit(run, name, mount) for name in plan.nodes]
        run.join(futures, fail_fast=True)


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
