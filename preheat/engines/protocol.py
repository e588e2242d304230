"""What the planner asks of an engine. A method raises ValueError for what the engine would refuse."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, Protocol

from preheat.engines.benchmarking import BenchmarkTool
from preheat.engines.companions import Companion
from preheat.engines.disaggregation import Disaggregator
from preheat.engines.kv_budget import KvBudget
from preheat.engines.metrics import Meter
from preheat.engines.rehearsal import DryRun, Rehearsal
from preheat.engines.tunables import Tunables
from preheat.engines.weight_files import second_copies
from preheat.spec.flags import Flags
from preheat.spec.hardware import Hardware
from preheat.spec.structure import whole_number
from preheat.spec.vocabulary import Vocabulary

Task = Literal["generate", "embed", "rerank"]
Locate = Callable[[str, str | None], str | None]
"""From a model's name and revision to where the engine will see it. None leaves the name as it is."""

# Variables feed vLLM's compile-cache key, so the engines' own deadlines are constants beyond any boot budget.
BOOT_SECONDS = "86400"
# Long enough for a new shape to compile in the middle of a request.
STEP_SECONDS = "1800"
COMPILER_CACHES = {
    "TORCHINDUCTOR_CACHE_DIR": "inductor",
    "TRITON_CACHE_DIR": "triton",
    "FLASHINFER_WORKSPACE_BASE": "flashinfer",
    "DG_JIT_CACHE_DIR": "deep-gemm",
    "CUDA_CACHE_PATH": "cuda",
    "TILELANG_CACHE_DIR": "tilelang",
    "TORCH_EXTENSIONS_DIR": "torch-extensions",
    "CUTE_DSL_CACHE_DIR": "cute-dsl",
    "XDG_CACHE_HOME": "xdg",
}


@dataclass(frozen=True)
class Shape:
    """How one group of ranks divides a model."""

    role: Literal["serve", "prefill", "decode"]
    model: str
    tensor: int
    pipeline: int
    nodes: int
    backend: str | None
    flags: Flags
    """All but the launcher's own."""
    env: Mapping[str, object]
    variant: str | None = None
    """From `org/name:VARIANT`."""


@dataclass(frozen=True)
class Seat:
    """One rank's place in its group. Paths are as the engine sees them."""

    shape: Shape
    rank: int
    addresses: tuple[str, ...]
    """The fabric address of each rank."""
    host: str
    port: int
    rendezvous_port: int
    entrypoint: tuple[str, ...]
    """The command that will receive the arguments, as far as it is known."""
    model_path: str
    flags: Flags
    private_dir: str
    key_secret: str | None
    model_files: tuple[str, ...] = ()
    """The fetched files below `model_path`. Empty before pinning, and for a path on the nodes."""
    snapshots: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """The same for every pinned repo, by the path that `with_drafts` is given for it."""
    rendezvous_allocated: bool = False
    """The ports from `rendezvous_port` on are set aside for it, and a neighbour may have any other."""


@dataclass(frozen=True)
class GpuPart:
    """What `gpu_memory_gb` gives a rank of each of its GPUs, in GiB."""

    gb: float
    of_gb: float | None
    """The GPU's memory. None where an offline plan does not know it."""

    def fraction(self, gb: float | None = None) -> float | None:
        """Rounded down, so that the parts of a GPU never add up to more than it has."""
        share = self.of_gb and math.floor(round((gb or self.gb) / self.of_gb * 1000, 6)) / 1000
        return share if share is None else min(max(share, 0.001), 1.0)


@dataclass(frozen=True)
class PrivateFile:
    name: str
    content: str
    secret: str | None = None


@dataclass(frozen=True)
class Launch:
    args: tuple[str, ...]
    ports: tuple[int, ...]
    env: Mapping[str, str] = field(default_factory=dict)
    files: tuple[PrivateFile, ...] = ()


@dataclass(frozen=True)
class Abilities:
    """What the gates should try."""

    model: str
    task: Task = "generate"
    tools: bool = False
    images: bool = False
    max_model_len: int | None = None


@dataclass(frozen=True)
class ModelUse:
    """What a recipe says that bears on which files are read."""

    variant: str | None
    flags: tuple[Flags, ...]
    """The recipe's own, then those of each prefill and decode group."""
    repo: str = ""
    is_model: bool = True
    """False for a repo that only the flags name, such as a draft's."""


class Engine(Protocol):
    name: str
    command: tuple[str, ...]
    port: int
    rendezvous_port: int
    one_gpu_a_node: bool
    disaggregates: bool
    key_env: str | None
    """The variable that holds the endpoint's key, for an engine that reads one. One of its `credentials`."""
    checks_key: bool = True
    takes_every_gpu: bool = False
    """It spreads over all the GPUs that it sees, so it is shown only as many as it asked for."""
    env: Mapping[str, str]
    caches: Mapping[str, str]
    """Variable to its folder in the JIT cache."""
    phases: tuple[tuple[str, str], ...]
    """A regular expression for a log line, and the boot phase that begins there."""
    busy_metrics: tuple[str, ...]
    """The gauges at /metrics that count requests in flight."""
    http_metrics: tuple[str, ...] = ()
    """The gauges of open HTTP requests, by method. No fewer requests are in flight than their POSTs."""
    served_metrics: tuple[str, ...] = ()
    """The counters of finished requests."""
    work_metrics: tuple[str, ...] = ()
    """What moves while it works. Its cache gauges do during a long prefill, when no counter does."""
    meter: Meter | None = None
    """Reads the queue, token counts, latencies and KV cache for `status`, `top` and Prometheus."""
    load_route: tuple[str, str] | None = None
    """A path that lists each rank's load, and the key there for its requests. It outranks `busy_metrics`."""
    load_routes: tuple[tuple[str, str], ...] = ()
    """More of the same, for other versions. A key may be several, joined by `+`."""
    ignore_eos: bool
    token_prompts: bool
    openai_logprobs: bool = True
    """False if both routes take chat's fields for them, and a reply does not say which token was chosen."""
    default_template: tuple[str, str] | None = None
    """A path that gives the `chat_template`, and how the one begins that a model with none is given."""
    flush_path: str | None
    """A POST here empties the prefix cache."""
    vocabulary: Vocabulary = Vocabulary(borrows=("vllm", "sglang"))
    disaggregator: Disaggregator | None = None
    """An engine that `disaggregates` and has none of its own is served as SGLang is."""
    benchmark_tool: BenchmarkTool | None = None
    rehearsal: Rehearsal | DryRun | None = None
    """Without one, only its mods and its GPU request are rehearsed."""
    kv_budget: KvBudget | None = None
    tunables: Tunables = Tunables()
    companions: tuple[Companion, ...] = ()
    """The flags whose repos are pinned and prefetched, as drafts are."""
    apis: tuple[Literal["messages", "responses"], ...] = ()
    """The chat APIs that it serves besides chat completions: Anthropic's, and OpenAI's newer one."""
    keeps_to_a_part: bool = False
    """Whether `with_part` makes it stay within `gpu_memory_gb`."""
    share_of_free_memory: str | None = None
    """The flag that `with_part` sets, if it is a share of the memory that is free at the launch."""

    def gpus(self, tensor: int, pipeline: int, flags: Flags) -> tuple[int, int]:
        """How many GPUs the group takes, and how many of them share one copy of the weights."""

    def check(self, shape: Shape, hardware: Hardware) -> tuple[str, ...]:
        """Refuse what the engine would refuse. Returns warnings."""

    def with_drafts(self, flags: Flags, locate: Locate) -> Flags:
        """The flags, with each draft model's name turned into its path."""

    def launch(self, seat: Seat) -> Launch: ...

    def abilities(self, shape: Shape) -> Abilities: ...

    def with_part(self, flags: Flags, part: GpuPart) -> Flags:
        """The flags, with those that keep it within its part of each GPU."""
        return flags

    def has_rendezvous(self, shape: Shape) -> bool:
        return shape.nodes > 1

    def port_flags(self, shape: Shape) -> Mapping[str, int]:
        """Any other flags that set a port which its first rank listens on, each with its value or default."""
        return {}

    def unread_files(self, paths: Sequence[str], use: ModelUse) -> set[str]:
        """The files of a repo that it is sure not to read. All the others are fetched."""
        return second_copies(paths, use.flags)

    def weight_parts(self, path: str) -> tuple[str, ...]:
        """For an engine that is given a file of weights: all the files that it loads with this one."""
        return ()

    def offloading_flag(self, flags: Flags) -> str | None:
        """The flag, given or on by default, that lets it keep some weights in the node's own memory."""
        return None


def size(flags: Flags, name: str, default: int = 1) -> int:
    """A number that stays in `args`."""
    copies = flags.named(name)
    return whole_number(copies[-1]) if copies else default


def token_count(text: str | None) -> int | None:
    """`4096`, `32k` or `32K`. None for `auto` and the like."""
    match = re.fullmatch(r"(\d{1,9}(?:\.\d+)?)([kKmM]?)", text or "")
    units = {"": 1, "k": 1000, "K": 1024, "m": 1000**2, "M": 1024**2}
    return (int(float(match[1]) * units[match[2]]) or None) if match else None


def authority(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
