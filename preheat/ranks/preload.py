"""Reading a release's weights into a node's page cache, so that its ranks load them from memory."""

from __future__ import annotations

from dataclasses import dataclass

from preheat.agent.store import preload as agent
from preheat.engines import engine_or_defaults
from preheat.errors import Interrupted, LeaseLost, PreheatError
from preheat.nodes.memory import may_cache_on_gpus
from preheat.nodes.node import Node
from preheat.preflight.checks.parts import GIB
from preheat.progress import Progress, Report, human_bytes
from preheat.ranks.loaded_files import flags_of, loaded_files
from preheat.spec.hardware import Hardware, hardware_named
from preheat.state.records import Release

_KEPT_SHARE = 0.1
"""Of the node's memory, for its neighbours to grow into, and for the page cache that they use."""
_ENGINE_BYTES_A_GPU = 4 * GIB
_STALL_S = 60


@dataclass(frozen=True)
class Host:
    hardware: Hardware
    architecture: str
    """As `uname -m` gives it."""
    total_bytes: int
    spare_bytes: int | None


@dataclass(frozen=True)
class Load:
    """What the new ranks bring to a host."""

    weight_bytes: int
    gpus: int
    offloads: bool = False
    """They keep some of the weights in the host's memory."""


def why_not(host: Host, load: Load) -> str | None:
    """The reason to leave the page cache alone. The old ranks' memory is not counted on coming back."""
    hardware = host.hardware
    if hardware.unified_memory:
        return "the GPU shares the host's memory"
    if may_cache_on_gpus(hardware) and not (hardware.is_generic and host.architecture == "x86_64"):
        return "the page cache could land in the GPUs' memory"
    if hardware.name == "amd":
        return "a GPU of the type `amd` may be an APU, which shares the host's memory"
    if host.spare_bytes is None:
        return "the node does not say how much memory is available"
    if not load.weight_bytes:
        return "there is no file of weights to read"
    own_copy = load.weight_bytes if load.offloads or not hardware.vendor else 0
    workers = load.gpus * _ENGINE_BYTES_A_GPU if hardware.vendor else 0
    room = max(0, host.spare_bytes - int(host.total_bytes * _KEPT_SHARE) - own_copy - workers)
    if load.weight_bytes > room:
        return (
            f"the weights are {human_bytes(load.weight_bytes)}, and memory has room for {human_bytes(room)}"
        )
    return None


def preload(node: Node, release: Release, report: Report, root: str = "/") -> None:
    """The ranks read whatever this does not, so a failure is only a warning."""
    try:
        failures = _read(node, release, report, root)
    except (Interrupted, LeaseLost):
        raise
    except PreheatError as error:
        failures = [error.message]
    except ValueError as error:
        # A recorded recipe may be one that today's planner would refuse.
        failures = [str(error)]
    if failures:
        more = f", and {len(failures) - 1} more" if failures[1:] else ""
        said = f"not all of the weights were preloaded on {node.name}: {failures[0]}{more}"
        report(Progress(said, warning=True))


def _read(node: Node, release: Release, report: Report, root: str) -> list[str]:
    files = loaded_files(node, release)
    host = Host(hardware_named(release.plan.hardware), **node.remote(agent.room)(root))
    size = sum(files.values())
    if reason := why_not(host, Load(size, _gpus_on(node.name, release), _offloads(release))):
        report(Progress(f"not preloaded, as {reason}"))
        return []

    def tell(done: int) -> None:
        report(Progress("reading the weights into the page cache", done, size))

    failures = node.remote(agent.read, on_event=tell, timeout=_STALL_S)(files)
    if not failures:
        report(Progress(f"preloaded {human_bytes(size)}"))
    return failures


def _gpus_on(name: str, release: Release) -> int:
    plan = release.plan
    taken = plan.gpus_on(name)
    if taken is not None:
        return len(taken)
    group = next(rank.group for rank in plan.ranks if rank.node == name and rank.gpu_indices is None)
    nodes = {rank.node for rank in plan.ranks if rank.group == group and rank.role != "router"}
    return -(-plan.gpus // len(nodes))


def _offloads(release: Release) -> bool:
    """llama.cpp may do so unasked, but then serves from the very pages that are cached."""
    engine = engine_or_defaults(release.plan.engine)
    return any((flag := engine.offloading_flag(flags)) and flags.has(flag) for flags in flags_of(release))
