"""A plan: all that is needed to launch a service, secrets aside. Releases store it as it is."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Literal

from pydantic import Field

from preheat.engines.mlx import DEFAULT_MODEL
from preheat.planning.facts import Cabling
from preheat.planning.shares import Allocation
from preheat.record import Record
from preheat.spec.quality import Quality
from preheat.spec.tuning import Benchmark, Boot, Cache, Warmup

Role = Literal["serve", "prefill", "decode", "router"]
VISIBLE = ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES")


def visible_gpus(env: Mapping[str, str]) -> tuple[int, ...] | None:
    """None unless the variables choose GPUs by number."""
    chosen = next((env[name].replace(" ", "").split(",") for name in VISIBLE if env.get(name)), [])
    return tuple(map(int, chosen)) if chosen and all(number.isdecimal() for number in chosen) else None


class Mount(Record):
    host: str
    container: str
    read_only: bool = False
    kind: Literal["weights", "model", "jit", "mods", "files", "extra"] = "extra"
    optional: bool = Field(default=False, exclude_if=lambda optional: not optional)
    """Left out where the node has no such path, or the image has files there."""


class ContainerOptions(Record):
    gpus: bool = False
    """Ask the NVIDIA runtime for every GPU."""
    privileged: bool = False
    network: str = "host"
    ipc: str | None = None
    shm_size: str | None = None
    user: str | None = None
    devices: tuple[str, ...] = ()
    group_add: tuple[str, ...] = ()
    cap_add: tuple[str, ...] = ()
    security_opt: tuple[str, ...] = ()
    ulimits: dict[str, int] = Field(default_factory=dict)


class RankFile(Record):
    """A private file written on the node at launch."""

    host: str
    content: str
    secret: str | None = None
    """When set, `{secret}` in the content becomes this secret's value, as a JSON string."""


class RankSpec(Record):
    node: str
    role: Role = "serve"
    rank: int
    group: str | None = None
    """The prefill or decode group. Ranks count from 0 in each."""
    image: str | None
    entrypoint: tuple[str, ...] | None
    """None keeps the image's own."""
    args: tuple[str, ...]
    env: dict[str, str]
    secret_env: dict[str, str] = Field(default_factory=dict)
    """Variable to the name of the secret that fills it at launch."""
    detected_env: tuple[str, ...] = ()
    """Variables whose values came from the node's facts. Each launch detects them again."""
    cabling: Cabling | None = None
    """Where there is no switch: the links that detection keeps to."""
    mounts: tuple[Mount, ...] = ()
    mods: tuple[str, ...] = ()
    files: tuple[RankFile, ...] = ()
    options: ContainerOptions = Field(default_factory=ContainerOptions)
    url: str | None = None
    """Where this rank serves HTTP, as its own node reaches it. None for a worker."""
    health_path: str = "/health"
    ports: tuple[int, ...] = ()
    """Every fixed port that it listens on."""
    gpu_indices: tuple[int, ...] | None = Field(
        default_factory=lambda spec: () if spec.get("role") == "router" else visible_gpus(spec.get("env", {}))
    )
    """Which of its node's GPUs it takes. None is all of them."""

    @property
    def is_head(self) -> bool:
        """The first rank of its group, or the router."""
        return self.rank == 0

    @property
    def label(self) -> str:
        """Unique in a service: `0`, `prefill-1` or `router`."""
        if self.role == "router":
            return "router"
        return f"{self.group}-{self.rank}" if self.group else str(self.rank)


class Weights(Record):
    repo: str
    revision: str | None = None
    """The pinned commit; before pinning, what the recipe asked for."""
    kind: Literal["adapter", "tokenizer"] | None = Field(default=None, exclude_if=lambda kind: not kind)
    """None for the model and its drafts. Of a tokenizer's repo, no weights are fetched."""


class NodeLayout(Record):
    """Where a service's things lie on one node. Paths are absolute once the node's home is known."""

    node: str
    hf_home: str
    jit_cache: str
    fabric_ip: str | None = None
    mods: str | None = None
    """Named for its contents, so an older release keeps its own."""
    model_files: str | None = None
    """For `model_mount`: a folder under `hf_home` with the first model's snapshot as real files."""
    model_path: str | None = None
    """For a model given as a path on the nodes."""


class Api(Record):
    """How to talk to the service."""

    node: str
    url: str
    """As that node reaches it, without /v1."""
    endpoint: str
    """As clients reach it, also without /v1."""
    model: str
    """The name to put in requests."""
    key_secret: str | None = None
    key_hash: str | None = None
    """In a release: a salted hash, by which the key that it runs under is told from any other."""
    task: Literal["generate", "embed", "rerank"] = "generate"
    tools: bool = False
    images: bool = False
    max_model_len: int | None = None


class Plan(Record):
    service: str
    title: str
    engine: str
    hardware: str
    gpu_model: str | None = None
    """What the nodes call their GPUs, for a type that covers more than one."""
    runtime: Literal["docker", "process"]
    image: str | None = None
    """The recipe's `docker_image`. A pinned rank names the same bytes by their local tag."""
    model: str
    """The recipe's `model`, as written."""
    weights: tuple[Weights, ...]
    ranks: tuple[RankSpec, ...]
    layouts: tuple[NodeLayout, ...]
    api: Api
    gpus: int
    """How many GPUs share one copy of the weights."""
    boot: Boot
    warmup: Warmup
    quality: Quality = Field(default_factory=Quality, exclude_if=lambda quality: quality == Quality())
    benchmark: Benchmark
    cache: Cache
    fingerprint: str
    """When it changes, the ranks must be relaunched. `launches_as` knows the other reasons."""
    allocation: Allocation | None = Field(default=None, exclude_if=lambda allocation: not allocation)
    """Stored on shared nodes and behind a gateway. `allocation_of` answers for every plan."""
    former_names: dict[str, str] = Field(default_factory=dict)
    """For each node that was renamed, the name that the fingerprint was computed with."""
    warnings: tuple[str, ...] = ()
    blockers: tuple[str, ...] = ()
    """Reasons for a deploy to refuse. They are among the warnings too."""
    assumed: tuple[str, ...] = ()
    """What an offline plan took for granted."""

    @property
    def model_title(self) -> str:
        """For a person: the name to put in requests, and which model that is where the name does not say."""
        name = self.api.model
        return f"{self.model} (as {name})" if name == DEFAULT_MODEL else name

    @property
    def command_name(self) -> str:
        """What commands call it: `chat`, also for the replica `chat#2` and the trial `chat#tune`."""
        return self.service.partition("#")[0]

    @property
    def nodes(self) -> tuple[str, ...]:
        return tuple(layout.node for layout in self.layouts)

    @property
    def api_rank(self) -> RankSpec:
        """The one that takes the clients' requests."""
        return next(rank for rank in self.ranks if (rank.node, rank.url) == (self.api.node, self.api.url))

    @property
    def engine_servers(self) -> tuple[RankSpec, ...]:
        """The engine's own ranks that take requests, which a router may stand in front of."""
        return tuple(rank for rank in self.ranks if rank.url and rank.role != "router")

    def launches_as(self, other: Plan) -> bool:
        """Whether both have the same ranks and key. A key that is not known makes no difference."""
        hashes = {plan.api.key_hash for plan in (self, other)} - {None}
        # The fingerprint is older than these pins, and a release from before them has none.
        companions = {frozenset(w for w in plan.weights if w.kind) for plan in (self, other)} - {frozenset()}
        same = (self.fingerprint, self.nodes) == (other.fingerprint, other.nodes)
        return same and len(hashes) < 2 and len(companions) < 2

    def with_key_hash(self, key_hash: str | None) -> Plan:
        return self.model_copy(update={"api": self.api.model_copy(update={"key_hash": key_hash})})

    def gpus_on(self, node: str) -> tuple[int, ...] | None:
        """The indices that its ranks take there. None is all of them."""
        taken = [rank.gpu_indices for rank in self.ranks if rank.node == node]
        return None if None in taken else tuple(index for indices in taken for index in indices or ())

    def privileged_on(self, node: str) -> bool:
        return any(rank.options.privileged for rank in self.ranks if rank.node == node)

    def layout(self, node: str) -> NodeLayout:
        return next(layout for layout in self.layouts if layout.node == node)
