"""What a benchmark measured. These records are stored, and printed by `--json`."""

from __future__ import annotations

from datetime import datetime
from typing import Literal

from pydantic import Field

from preheat.record import Record
from preheat.spec.gates import Benchmark


class Spread(Record):
    """Every figure is None when there was nothing to measure."""

    mean: float | None = None
    p50: float | None = None
    p90: float | None = None
    p99: float | None = None


class LoadShape(Record):
    concurrency: int
    input_len: int
    output_len: int
    prefix_len: int = 0
    requests: int

    @property
    def lengths(self) -> str:
        cached = f", {self.prefix_len} cached" if self.prefix_len else ""
        return f"{self.input_len} in, {self.output_len} out{cached}"

    @property
    def label(self) -> str:
        return f"concurrency {self.concurrency}, {self.lengths}"


class ClientCost(Record):
    """What the load generator itself used."""

    processes: int
    cpu_s: float
    cpu_share: float
    """Of one core, in the busiest process."""
    lag_ms: float
    """How late its timers fired, on average."""


class Point(LoadShape):
    completed: int
    failed: int
    errors: dict[str, int] = Field(default_factory=dict)
    duration_s: float
    input_tokens: int
    output_tokens: int
    output_tokens_per_s: float
    total_tokens_per_s: float
    requests_per_s: float
    goodput_per_s: float | None = None
    ttft_ms: Spread
    tpot_ms: Spread
    itl_ms: Spread
    e2e_ms: Spread
    client: ClientCost | None = None
    saturated: bool = False
    """The load generator could not keep up, so the server may be faster than this."""
    other_clients: bool = False

    @property
    def pools(self) -> bool:
        """An embedder or a reranker answers all at once, so its `ttft_ms` is the time to the whole reply."""
        return bool(self.completed and not self.output_tokens)

    @property
    def ttft_name(self) -> str:
        return "latency" if self.pools else "TTFT"


class Subject(Record):
    """What was measured. A bare URL has only a model."""

    model: str
    url: str | None = None
    service: str | None = None
    release: str | None = None
    recipe_digest: str | None = None
    """Equal for recipes that would launch the same thing."""
    lineage: str | None = None
    """Equal for releases with the same weights, recipe and kind of GPU, whatever their images."""
    engine: str | None = None
    hardware: str | None = None
    gpu_model: str | None = None
    gpus: int | None = None
    nodes: tuple[str, ...] = ()
    image: str | None = None
    image_digest: str | None = None
    model_commits: dict[str, str] = Field(default_factory=dict)
    flags: dict[str, str] = Field(default_factory=dict)
    env: dict[str, str] = Field(default_factory=dict)
    mods: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        return f"{self.service}@{self.release}" if self.release else self.service or self.url or self.model

    @property
    def image_tag(self) -> str | None:
        name = (self.image or "").partition("@")[0].rpartition("/")[2]
        return name.partition(":")[2] or None


class Breach(Record):
    point: str
    metric: str
    measured: float
    limit: float
    previous: float | None = None
    """None for a floor."""
    message: str


class Verdict(Record):
    outcome: Literal["baseline", "passed", "inconclusive", "breached", "skipped"]
    reason: str
    compared_with: str | None = None
    """The release that was the baseline."""
    reference: str | None = None
    """The first release with the same weights and recipe, which it was held to as well."""
    breaches: tuple[Breach, ...] = ()


class Result(Record):
    format: int = 1
    measured_at: datetime
    subject: Subject
    settings: Benchmark
    points: tuple[Point, ...]
    warnings: tuple[str, ...] = ()
    verdict: Verdict | None = None
    """None unless a deploy's gate took this measurement."""

    @property
    def completed(self) -> int:
        return sum(point.completed for point in self.points)

    @property
    def pools(self) -> bool:
        return bool(self.completed) and all(point.pools for point in self.points if point.completed)

    @property
    def disturbed(self) -> bool:
        return any(point.other_clients for point in self.points)

    def point(self, label: str) -> Point | None:
        return next((point for point in self.points if point.label == label), None)
