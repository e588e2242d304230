"""A plan, for people and for programs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from rich.table import Table
from rich.text import Text

from preheat.cli.change_view import Effect, show_effect
from preheat.cli.output import out, printable, scaling_in_words
from preheat.planning.allocation import Allocation, allocation_of
from preheat.planning.command import docker_run
from preheat.planning.fabric import GID_INDEX
from preheat.planning.pins import Pins
from preheat.planning.plan import Plan, RankSpec
from preheat.progress import gpus_in_words, human_bytes, human_seconds
from preheat.spec.cluster import Cluster
from preheat.spec.hardware import hardware_named
from preheat.spec.sources.store import Origin

if TYPE_CHECKING:
    from preheat.nodes.facts import Inspection
    from preheat.rollout.foresight import Order


@dataclass(frozen=True)
class Forecast:
    """What a plan, which is one replica's, does not say of its deploy."""

    replicas: int = 1
    aliases: tuple[str, ...] = ()
    gateway: str | None = None
    order: Order | None = None
    """An offline plan does not know."""
    others: tuple[Allocation, ...] = ()
    """Of the replicas after the first, where they are known."""
    replicas_before: int | None = None
    """Set when the deploy would change their number."""
    effect: Effect | None = None
    """None for a service that has no release yet, and in an offline plan."""


@dataclass(frozen=True)
class PlanView:
    plan: Plan
    cluster: Cluster
    pins: Pins | None = None
    inspections: Mapping[str, Inspection] = field(default_factory=dict)
    bench: bool = True
    forecast: Forecast = field(default_factory=Forecast)
    origins: tuple[Origin, ...] = ()

    def document(self) -> dict[str, Any]:
        ranks = [
            rank.model_dump(mode="json", exclude={"mounts": {"__all__": {"kind"}}})
            | {"command": docker_run(rank)}
            for rank in self._ranks()
        ]
        image = self.pins and self.pins.image
        return self.plan.model_dump(mode="json", exclude={"layouts"}) | {
            "cluster": self.cluster.name,
            "nodes": self.plan.nodes,
            "endpoint": self.forecast.gateway or self.plan.api.endpoint,
            "engine_endpoint": self.plan.api.endpoint,
            "aliases": self._aliases if self.forecast.gateway else (),
            "replicas": self.forecast.replicas,
            "replicas_before": self.forecast.replicas_before,
            "allocations": [each.model_dump(mode="json") for each in self._allocations()],
            "order": self.forecast.order,
            **self._changes(),
            "image_digest": image.digest if image else None,
            "origins": [origin.model_dump() for origin in self.origins],
            "ranks": ranks,
        }

    def _changes(self) -> dict[str, Any]:
        effect = self.forecast.effect
        if self.forecast.order is None:
            return {"changes": None, "restarts": None}
        changes = [each.model_dump(mode="json") for each in (effect.changes if effect else ())]
        return {"changes": changes, "restarts": bool(effect and effect.restarts)}

    def show(self) -> None:
        plan = self.plan
        if self.forecast.effect:
            show_effect(plan.service, self.forecast.effect, self.cluster, self.forecast.replicas)
            out.print()
        title = "" if plan.title == plan.service else f": {plan.title}"
        out.print(Text.assemble((printable(plan.service), "bold"), printable(title)))
        for label, text in self._summary():
            out.print(Text.assemble((f"  {label:<10}", "cyan"), printable(text)))
        out.print()
        out.print(self._table(), soft_wrap=False)
        for rank in self._ranks():
            out.print(printable(f"\n# {_name(rank)}, on {rank.node}"), style="bold")
            out.print(docker_run(rank))

    def _ranks(self) -> list[RankSpec]:
        """With the image under a name that Docker can pull, as the local tag exists only after a prefetch."""
        image = self.pins and self.pins.image
        if not image or not self.plan.image:
            return list(self.plan.ranks)
        name = image.reference
        if image.source == "registry" and "@" not in name:
            name += f"@{image.digest}"
        return [rank.model_copy(update={"image": name}) for rank in self.plan.ranks]

    @property
    def _aliases(self) -> list[str]:
        return [name for name in self.forecast.aliases if name != self.plan.api.model]

    def _allocations(self) -> tuple[Allocation, ...]:
        return (allocation_of(self.plan), *self.forecast.others)

    def _summary(self) -> Iterator[tuple[str, str]]:
        plan, boot = self.plan, self.plan.boot
        alike = sum(self.cluster.node(name).hardware == plan.hardware for name in self.cluster.node_names)
        yield "cluster", f"{self.cluster.name}: {len(plan.nodes)} of {alike} {plan.hardware} nodes"
        yield (
            "engine",
            f"{plan.engine}, as {'a process' if plan.runtime == 'process' else 'a container'} on each",
        )
        for origin in self.origins:
            yield "source", origin.in_words()
        if plan.image:
            yield "image", self._image()
        yield from self._weights()
        yield from self._endpoint()
        yield from self._rollout()
        deadlines = f"{human_seconds(boot.cold_timeout)} cold, {human_seconds(boot.warm_timeout)} warm"
        yield "boot", f"{deadlines}, {boot.attempts} attempt{'s' * (boot.attempts > 1)}"
        yield "gates", self._gates()
        for assumption in plan.assumed:
            yield "assumed", assumption
        if self.pins:
            yield "plan", plan.fingerprint[:12]

    def _endpoint(self) -> Iterator[tuple[str, str]]:
        api, gateway, aliases = self.plan.api, self.forecast.gateway, self._aliases
        key = f", with the key in {api.key_secret}" if api.key_secret else ""
        if gateway:
            also = f" (also {', '.join(aliases)})" if aliases else ""
            yield "endpoint", f"{gateway}, model {self.plan.model_title}{also}"
            yield "", f"that is the gateway, and the engine is at {api.endpoint}{key}"
        else:
            yield "endpoint", f"{api.endpoint}, model {self.plan.model_title}{key}"

    def _rollout(self) -> Iterator[tuple[str, str]]:
        forecast = self.forecast
        if forecast.replicas > 1:
            yield (
                "replicas",
                f"{forecast.replicas}, changed one at a time; the ranks below are the first one's",
            )
        for number, allocation in enumerate(forecast.others, 2):
            yield "", f"replica {number}: {place_in_words(allocation)}"
        before = forecast.replicas_before
        if before:
            yield "scaling", scaling_in_words(before, forecast.replicas)
        if forecast.order and not forecast.effect:
            yield "change", "nothing serves under this name yet"

    def _image(self) -> str:
        pin = self.pins and self.pins.image
        if not pin:
            return str(self.plan.image)
        origin = {"registry": "", "built": f", built on {pin.holder}", "node": f", held by {pin.holder}"}
        return f"{pin.reference} ({pin.digest[:19]}{origin[pin.source]})"

    def _weights(self) -> Iterator[tuple[str, str]]:
        path = self.plan.layouts[0].model_path
        sizes = {(pin.repo, pin.commit): pin.size for pin in (self.pins.models if self.pins else ())}
        if path:
            yield "model", f"{path}, already on the nodes"
        total = 0
        for number, weights in enumerate(self.plan.weights, start=bool(path)):
            revision = weights.revision or ""
            size = sizes.get((weights.repo, revision), 0)
            total += size
            detail = f" ({revision[:12]}, {human_bytes(size)})" if size else revision and f"@{revision}"
            yield weights.kind or ("draft" if number else "model"), weights.repo + detail
        memory = allocation_of(self.plan).shares[0].gpu_memory_gb or self._gpu_memory_gb()
        if total and memory and not path:
            share = total / self.plan.gpus
            used = f"{share / (memory * 1e9):.0%} of its {memory:g} GB"
            yield "memory", f"about {human_bytes(share)} of files a GPU, {used}, before the KV cache"

    def _gpu_memory_gb(self) -> int | None:
        """One type may cover cards of several sizes."""
        hardware = hardware_named(self.plan.hardware)
        sizes = [gpu.memory_bytes for each in self.inspections.values() for gpu in each.serving_gpus]
        least = min(filter(None, sizes), default=None) if hardware.count_varies else None
        return round(least / 1e9) if least else hardware.gpu_memory_gb

    def _gates(self) -> str:
        api, warmup = self.plan.api, self.plan.warmup
        probes = {
            api.task: api.task != "generate",
            f"expects {warmup.expect!r}": bool(warmup.expect),
            "tool calls": api.tools if warmup.tools is None else warmup.tools,
            "images": api.images if warmup.images is None else warmup.images,
        }
        extra = ", ".join(name for name, wanted in probes.items() if wanted)
        gates = ["health", f"warmup ({extra})" if extra else "warmup"]
        gates += ["quality"] if self.plan.quality.enabled else []
        return ", ".join([*gates, "benchmark"] if self.bench and self.plan.benchmark.enabled else gates)

    def _table(self) -> Table:
        table = Table(box=None, padding=(0, 0, 0, 2), header_style="cyan")
        for header in ("rank", "node", "fabric", "GPUs", "RDMA", "ports"):
            table.add_column(header, overflow="fold")
        for rank in self.plan.ranks:
            host = self.cluster.node(rank.node).host
            node = rank.node if host == rank.node else f"{rank.node} ({host})"
            fabric = (
                f"{self.plan.layout(rank.node).fabric_ip} {rank.env.get('GLOO_SOCKET_IFNAME', '')}".strip()
            )
            devices = ("-", "-") if rank.role == "router" else (self._share(rank), _rdma(rank))
            cells = (rank.label, node, fabric, *devices, " ".join(map(str, rank.ports)) or "-")
            table.add_row(*(Text(printable(cell)) for cell in cells))
        return table

    def _share(self, rank: RankSpec) -> str:
        share, cards = allocation_of(self.plan).on(rank.node), self._gpus(rank.node)
        if not (share and share.gpus and rank.gpu_indices):
            return cards
        return gpus_in_words(rank.gpu_indices, share.gpu_memory_gb) + (f" of {cards}" if cards != "-" else "")

    def _gpus(self, node: str) -> str:
        hardware, inspection = hardware_named(self.plan.hardware), self.inspections.get(node)
        if hardware.vendor is None:
            return "-"
        if inspection is None:
            count = self.cluster.node(node).slots
            card = f"{hardware.gpu_memory_gb} GB" if hardware.gpu_memory_gb else hardware.name
            return f"{count} x {card} (assumed)" if count else "to be detected"
        kinds = Counter(
            (gpu.name, gpu.memory_bytes or inspection.memory_bytes or 0) for gpu in inspection.gpus
        )
        found = [f"{count} x {name} {human_bytes(memory)}" for (name, memory), count in kinds.items()]
        return ", ".join(
            [*(found or ["none found"]), *([f"driver {inspection.driver}"] if inspection.driver else [])]
        )


def place_in_words(allocation: Allocation) -> str:
    return "; ".join(
        share.node
        + (f", {gpus_in_words(share.gpus, share.gpu_memory_gb)}" if share.gpus else "")
        + (f", port {share.port_of['http']}" if "http" in share.port_of else "")
        for share in allocation.shares
    )


def _name(rank: RankSpec) -> str:
    return "the router" if rank.role == "router" else f"rank {rank.label}"


def _rdma(rank: RankSpec) -> str:
    devices = [name for name in rank.env.get("NCCL_IB_HCA", "").lstrip("=").split(",") if name]
    if not devices:
        return "to be detected" if "/dev/infiniband" in rank.options.devices else "-"
    names = ",".join(devices) if len(devices) < 3 else f"{devices[0]} and {len(devices) - 1} more"
    return f"{names}, GID {rank.env[GID_INDEX]}" if GID_INDEX in rank.env else names
