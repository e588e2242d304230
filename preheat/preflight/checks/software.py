"""Whether the image, the runtime and the recipe's own files and secrets are fit to launch."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence

from preheat.agent.facts import paths
from preheat.errors import Refused
from preheat.nodes.facts import Inspection
from preheat.nodes.fleet import Fleet
from preheat.nodes.node import Node
from preheat.nodes.runtime import runtime_of
from preheat.planning.pins import Pins
from preheat.planning.plan import Plan, RankSpec
from preheat.preflight.checks.cdi import cdi_problems
from preheat.preflight.checks.problem import Problem
from preheat.spec.hardware import hardware_named
from preheat.spec.loading import LoadedRecipe
from preheat.state.release_secrets import secret_names, secret_of
from preheat.supply.images.delivery import needs_build


def architecture_problems(node: str, found: Inspection, pins: Pins | None) -> Iterator[Problem]:
    image, own = pins.image if pins else None, found.facts.architecture
    if image and image.architecture not in (None, own):
        message = f"the image {image.reference} is built for {image.architecture}, and the node is {own}"
        yield Problem(node, message, f"Use a tag that is built for {own}.")


def runtime_problems(
    node: Node, found: Inspection, runtime: str, ranks: Sequence[RankSpec]
) -> Iterator[Problem]:
    yield from cdi_problems(node.name, found.gpu_vendor, found.stale_cdi)
    if runtime == "process":
        yield from command_problems(node, ranks)
    elif found.gpu_vendor == "nvidia" and not found.container_toolkit and not _has_nvidia_runtime(node):
        message = "the NVIDIA Container Toolkit was not found, and Docker needs it to pass on a GPU"
        yield Problem(
            node.name, message, "Install nvidia-container-toolkit, and restart Docker.", warning=True
        )


def command_problems(node: Node, ranks: Sequence[RankSpec]) -> Iterator[Problem]:
    """For the process runtime. A mod may be what installs the command."""
    commands = {
        rank.entrypoint[0]: rank.env.get("PATH") for rank in ranks if rank.entrypoint and not rank.mods
    }
    for name, path in commands.items():
        if not node.remote(paths.has_command)(name, path):
            hint = "Install the engine on the node, or give its full path in entrypoint."
            yield Problem(node.name, f"the command {name} was not found", hint)


def _has_nvidia_runtime(node: Node) -> bool:
    return "nvidia" in (node.docker(lambda api: api.info()).get("Runtimes") or {})


def build_problems(fleet: Fleet, pins: Pins | None, serving_nodes: Collection[str]) -> Iterator[Problem]:
    image = pins.image if pins else None
    holder = image.holder if image and image.holder in serving_nodes else None
    at_risk = holder and hardware_named(fleet.cluster.node(holder).hardware).unified_memory
    if image and holder and at_risk and needs_build(fleet, image):
        units = runtime_of(fleet.node(holder), "docker").units()
        services = sorted({unit.service.partition("#")[0] for unit in units if unit.running})
        stops = " and ".join(f"`{fleet.command('stop', service)}`" for service in services)
        remedy = f"run {stops}" if stops else "stop what serves there"
        yield Problem(
            image.holder,
            f"{image.reference} must be built, and a build here would starve the model that is serving",
            f"Set build_node in the cluster file to an idle node, or {remedy} first.",
        )


def recipe_problems(fleet: Fleet, plan: Plan | None, loaded: LoadedRecipe | None) -> Iterator[Problem]:
    for blocker in plan.blockers if plan else loaded.missing if loaded else ():
        yield Problem(None, blocker)
    # A recorded release comes with no recipe, and its secrets have been required of its own block.
    if not (plan and loaded):
        return
    for name in secret_names(plan):
        try:
            secret_of(plan, name, fleet.secrets)
        except Refused as error:
            yield Problem.of(error)
