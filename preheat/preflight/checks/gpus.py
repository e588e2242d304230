"""Whether a node has the GPUs that the cluster file says, and whether they will be free."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from preheat.agent.facts import occupants
from preheat.nodes.facts import NEGLIGIBLE_BYTES, Gpu, Inspection
from preheat.nodes.node import Node
from preheat.preflight.checks.occupant import Occupant
from preheat.preflight.checks.problem import Problem
from preheat.progress import human_bytes
from preheat.spec.hardware import HARDWARE, Hardware

_TOOLS = {"nvidia": "nvidia-smi", "amd": "amd-smi"}
_UNEXPLAINED_SHARE = 0.1
_NAMELESS = re.compile(r"^0x|^N/A$|Radeon Graphics|Graphics Device")


def hardware_with(gpu: Gpu) -> Hardware | None:
    return next((hardware for hardware in HARDWARE.values() if hardware.has_gpu(gpu.name)), None)


def hardware_problems(node: str, found: Inspection, hardware: Hardware, expected: int) -> Iterator[Problem]:
    assert hardware.vendor
    if found.gpu_vendor is None:
        hint = f"Install the GPU driver, or correct hardware ({hardware.name}) in the cluster file."
        yield Problem(node, f"{_TOOLS[hardware.vendor]} is not on the SSH user's PATH", hint)
        return
    if found.gpu_error:
        yield Problem(node, found.gpu_error, "Check the GPU driver. After an update it needs a reboot.")
        return
    if stranger := next((gpu for gpu in found.gpus if not hardware.has_gpu(gpu.name)), None):
        known = hardware_with(stranger)
        hint = f'Set hardware = "{known.name}" in the cluster file.' if known else "Use other nodes."
        message = f"the GPUs are {stranger.name}, and the cluster file says {hardware.name}"
        if found.gpu_vendor == hardware.vendor and _NAMELESS.search(stranger.name):
            yield Problem(node, message, "The driver does not know their name: update it.", warning=True)
        else:
            yield Problem(node, message, hint)
    if len(found.gpus) < expected:
        yield Problem(
            node,
            f"{len(found.gpus)} of {expected} GPUs are present",
            "Look in `dmesg` for a GPU that has failed, or set gpus_per_node in the cluster file.",
        )


def occupant_problems(node: Node, gpus: Sequence[Gpu], leaving: Sequence[int]) -> Iterator[Problem]:
    held: Counter[int] = Counter()
    largest: Counter[int] = Counter()
    names = {process.pid: process.name for gpu in gpus for process in gpu.processes}
    for process in (process for gpu in gpus for process in gpu.processes if process.used_bytes != 0):
        held[process.pid] += process.used_bytes or 0
        largest[process.pid] = max(largest[process.pid], process.used_bytes or NEGLIGIBLE_BYTES)
    described = node.remote(occupants.of_gpus)(list(held), list(leaving)) if held else []
    for pid, entry in zip(held, described, strict=True):
        occupant = Occupant.model_validate({**entry, "name": names[pid] or entry["name"]})
        if occupant.leaving:
            continue
        who, remedy = occupant.introduce(node)
        amount = f"{human_bytes(held[pid])} of GPU memory" if held[pid] else "a GPU"
        harmless = largest[pid] < NEGLIGIBLE_BYTES or (occupant.leaving is None and bool(leaving))
        yield Problem(node.name, f"{who} holds {amount}", f"{remedy}.", warning=harmless)
    if not leaving:
        yield from _unexplained_use(node.name, gpus)


def _unexplained_use(node: str, gpus: Sequence[Gpu]) -> Iterator[Problem]:
    used = sum(
        gpu.used_bytes
        for gpu in gpus
        if gpu.memory_bytes and gpu.used_bytes and gpu.used_bytes > gpu.memory_bytes * _UNEXPLAINED_SHARE
        if not any(process.used_bytes != 0 for process in gpu.processes)
    )
    if used:
        yield Problem(
            node,
            f"{human_bytes(used)} of GPU memory is in use by no process that the SSH user can see",
            "Find it with `sudo fuser -v /dev/nvidia* /dev/kfd` on the node, and stop it.",
        )


def imex_problems(node: str, found: Inspection, spans_nodes: bool) -> Iterator[Problem]:
    if not found.imex_channels:
        yield Problem(
            node,
            "there is no IMEX channel in /dev/nvidia-caps-imex-channels",
            "Load the nvidia module with NVreg_CreateImexChannel0=1.",
        )
    if spans_nodes and not found.imex_running:
        hint = "Start it: sudo systemctl enable --now nvidia-imex"
        yield Problem(node, "nvidia-imex is not running, so NVLink cannot span nodes", hint)
    if spans_nodes and any(gpu.clique == "" for gpu in found.gpus):
        hint = "See Fabric in `nvidia-smi -q`, and check the rack's NVLink switches."
        yield Problem(node, "a GPU has not joined the NVLink fabric", hint)


def clique_problems(inspections: Mapping[str, Inspection]) -> Iterator[Problem]:
    cliques = {node: {gpu.clique for gpu in found.gpus if gpu.clique} for node, found in inspections.items()}
    counts = Counter(clique for own in cliques.values() for clique in sorted(own))
    for usual, _ in counts.most_common(1):
        for node, own in cliques.items():
            if own - {usual}:
                message = f"its GPUs are in NVLink clique {min(own - {usual})}, and the others in {usual}"
                yield Problem(node, message, "Choose nodes of one clique with --nodes.")


def driver_problems(inspections: Mapping[str, Inspection]) -> Iterator[Problem]:
    drivers = {node: found.driver for node, found in inspections.items() if found.driver}
    for usual, _ in Counter(drivers.values()).most_common(1):
        for node, driver in drivers.items():
            if driver != usual:
                message = f"its GPU driver is {driver}, and the others have {usual}"
                yield Problem(node, message, "Install the same driver on every node.", warning=True)
