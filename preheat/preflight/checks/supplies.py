"""What a plan writes to a node, and what it expects to find there."""

from __future__ import annotations

import posixpath
from collections.abc import Iterator, Sequence
from dataclasses import replace

from preheat.engines import engine_or_defaults
from preheat.nodes.fleet import Fleet
from preheat.nodes.node import Node
from preheat.planning.pins import Pins
from preheat.planning.plan import Plan, RankSpec
from preheat.preflight.checks import storage
from preheat.preflight.checks.problem import Problem
from preheat.preflight.checks.storage import Need
from preheat.spec.hardware import Hardware
from preheat.supply.images import space
from preheat.supply.images.local import spools_folder
from preheat.supply.mounts import absent_mounts
from preheat.supply.weights.delivery import missing_weight_bytes

_RECORDS_BYTES = 1_000_000
_JIT_HEADROOM = 10_000_000_000


def cache_problems(
    node: Node, plan: Plan | None, pins: Pins | None, hardware: Hardware, runtime: str
) -> Iterator[Problem]:
    layout = plan.layout(node.name) if plan else None
    hf_home = node.path(layout.hf_home if layout else node.settings.hf_home)
    own = [node.data_dir, *([posixpath.dirname(layout.jit_cache)] if layout else [])]
    yield from storage.write_problems(node, "data_dir", node.data_dir, own)
    weights = missing_weight_bytes(node, plan, pins) if plan and pins else 0
    # A cache that already holds everything may be read-only.
    if weights or not pins:
        repos = [each.repo for each in plan.weights] if plan else []
        yield from storage.write_problems(node, "hf_home", hf_home, storage.cache_folders(hf_home, repos))
    needs = [Need(hf_home, weights, "weights"), Need(node.data_dir, _RECORDS_BYTES, "records")]
    if (
        runtime == "docker"
        and pins
        and pins.image
        and (layers := space.missing_layer_bytes(node, pins.image))
    ):
        in_transit = max(0, layers - space.spooled_bytes(node, pins.image))
        needs.append(Need(spools_folder(node), in_transit, "layers in transit"))
        # Docker has each layer as it arrives, and unpacked.
        needs.append(Need(space.store_folder(node), 2 * layers, "the image"))
    yield from storage.space_problems(node, needs, _JIT_HEADROOM if hardware.vendor else 0)


def copy_problems(fleet: Fleet, plan: Plan | None, pins: Pins | None) -> Iterator[Problem]:
    """Warnings, because Docker's figure for an image's size may count it twice."""
    if not (plan and pins and (pin := pins.image)) or pin.source == "registry":
        return
    nodes = fleet.nodes(sorted(plan.nodes))
    holder = next((node for node in fleet.nodes() if node.name == pin.holder), nodes[0])
    for node, size in space.copied_bytes(nodes, holder, pin).items():
        need = Need(spools_folder(node), size, "layers in transit")
        yield from (replace(problem, warning=True) for problem in storage.space_problems(node, [need], 0))


def path_problems(node: Node, plan: Plan | None, ranks: Sequence[RankSpec]) -> Iterator[Problem]:
    if plan is None:
        return
    layout = plan.layout(node.name)
    filled = (layout.hf_home, layout.model_path)
    mounts = {m.host: m for rank in ranks for m in rank.mounts if m.kind == "extra" and m.host not in filled}
    yield from storage.mount_problems(node, list(mounts.values()))
    if layout.model_path:
        hint = "A model given as a path is not copied: put it on every node, or name a Hub repo."
        parts = engine_or_defaults(plan.engine).weight_parts(layout.model_path)
        yield from storage.absence_problems(node, "the model", parts or [layout.model_path], hint)
    if plan.runtime == "docker":
        devices = {device.partition(":")[0] for rank in ranks for device in rank.options.devices}
        hint = "Load its driver, or correct devices under [docker]."
        yield from storage.absence_problems(node, "the device", sorted(devices), hint)


def named_path_problems(node: Node, ranks: Sequence[RankSpec]) -> Iterator[Problem]:
    for mount in absent_mounts(node, list(dict.fromkeys(m for rank in ranks for m in rank.mounts))):
        hint = "Unless the image or a mod provides it, put it on every node, or name a Hub repo."
        yield Problem(node.name, f"args name {mount.host}, which is not on the node", hint, warning=True)
