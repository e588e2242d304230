"""The controller's side of one load: what to send, and what came back."""

from __future__ import annotations

from collections.abc import Callable

from pydantic import Field

from preheat.agent.load import generator
from preheat.agent.load.percentiles import Measured
from preheat.bench.dialect import Dialect
from preheat.bench.endpoint import Endpoint
from preheat.bench.records import ClientCost, LoadShape, Spread
from preheat.bench.text import corpus
from preheat.record import Record
from preheat.spec.gates import Benchmark


class Load(Record):
    samples: tuple[tuple[float, float, int, int], ...]
    """Each good request's TTFT and whole time in seconds, then its input and output tokens."""
    itl_ms: Spread
    seconds: float
    failed: int
    errors: dict[str, int] = Field(default_factory=dict)
    timed_out: bool = False
    uncounted: bool = False
    """The server sent no `usage`, so chunks were counted as tokens."""
    client: ClientCost | None = None

    @classmethod
    def read(cls, endpoint: Endpoint, reply: Measured) -> Load:
        load = cls.model_validate(reply)
        return load.model_copy(
            update={"errors": {endpoint.scrub(text): n for text, n in load.errors.items()}}
        )


def send_load(
    endpoint: Endpoint,
    dialect: Dialect,
    shape: LoadShape,
    settings: Benchmark,
    time_limit: float | None = None,
    on_finished: Callable[[int], None] | None = None,
) -> Load:
    drawing = {"seed": settings.seed, "range_ratio": settings.range_ratio, "fresh": settings.flush_cache}
    reply = endpoint.remote(generator.run, on_finished)(
        dialect=dialect.model_dump(),
        shape=shape.model_dump() | drawing,
        timeout=settings.request_timeout,
        time_limit=time_limit,
        corpus=corpus() if dialect.prompts == "text" else None,
    )
    return Load.read(endpoint, reply)
