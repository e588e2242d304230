"""The tables of the two gates that send real requests: warmup and benchmark."""

from __future__ import annotations

from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from preheat.spec.table import Table
from preheat.spec.values import Count, Deadline, Text


def _listed(value: object) -> object:
    """One number, or `1,16` from a command line, is a list too."""
    if isinstance(value, str):
        return [part.strip() for part in value.split(",")]
    return [value] if isinstance(value, int | float) else value


Length = Annotated[int, Field(ge=1, le=16_000_000)]
Streams = Annotated[Count, Field(le=65_536)]
Lengths = Annotated[tuple[Length, ...], Field(min_length=1), BeforeValidator(_listed)]
Depths = Annotated[
    tuple[Annotated[int, Field(ge=0, le=16_000_000)], ...], Field(min_length=1), BeforeValidator(_listed)
]
Concurrencies = Annotated[tuple[Streams, ...], Field(min_length=1), BeforeValidator(_listed)]
Dataset = Literal["random", "random-ids", "text"]
Limit = Annotated[float, Field(gt=0)]


class Warmup(Table):
    """Real requests that a release must answer. They also make the engine compile what it will need."""

    prompt: Annotated[Text, Field(min_length=1)] = "What is the capital of France?"
    """The question whose answer is checked and shown."""
    expect: Annotated[Text, Field(min_length=1)] | None = None
    """Text that the answer must hold, in any case."""
    answer_tokens: Length | None = None
    """The longest answer. By default 24, and up to 2,048 if the model reasons first or `expect` is set."""
    prompt_lengths: Lengths = (16, 256, 2048)
    """Prompt lengths to warm, in tokens. Each is cut to fit the model's context."""
    concurrency: Concurrencies = (1, 16)
    """How many requests are sent at once, at each length."""
    max_tokens: Length = 8
    """How many tokens each of those requests generates."""
    rounds: Annotated[int, Field(ge=0, le=100)] = 4
    """The most times that one shape is repeated while its latency still falls. 0 warms no shapes."""
    request_timeout: Deadline = 600.0
    """How long one request may take. Engines compile during their first requests."""
    time_limit: Deadline = 60.0
    """Shapes that would take warmup past this, at the settled speed, are left out. Compiling is free."""
    tools: bool | None = None
    """Send a request with a tool. By default, when the flags enable tool calls."""
    images: bool | None = None
    """Send a request with an image. By default, when the flags allow images."""


class Goodput(Table):
    """A request is good if it meets every limit that is given."""

    ttft_ms: Limit | None = None
    """The longest time to the first token."""
    tpot_ms: Limit | None = None
    """The longest time for each later token."""
    e2e_ms: Limit | None = None
    """The longest time for the whole request."""


class Floor(Table):
    """What a release must reach, whatever the previous one did."""

    concurrency: Streams | None = None
    """Applies only to the points of this concurrency. By default, to all."""
    output_tokens_per_s: Limit | None = None
    """The least output throughput."""
    goodput_per_s: Limit | None = None
    """The least number of good requests a second."""
    ttft_ms: Limit | None = None
    """The highest median time to the first token."""
    tpot_ms: Limit | None = None
    """The highest median time for each later token."""


class Benchmark(Table):
    """What is measured, and what rolls a deploy back. Each combination of the four lists is a point."""

    enabled: bool = True
    """Measure during each deploy."""
    tool: Literal["preheat", "engine"] = "preheat"
    """`engine` runs `vllm bench serve` or SGLang's serving benchmark from the deployed image."""
    concurrency: Concurrencies = (1, 16)
    """How many requests are in flight."""
    input_len: Lengths = (128,)
    """New tokens in each prompt."""
    output_len: Lengths = (32,)
    """Tokens that each request generates."""
    prefix_len: Depths = (0,)
    """Tokens ahead of the input that all requests share, and that the engine has cached."""
    requests: Count | None = None
    """Requests at each point. By default twice the concurrency, from 8 up to 4,096 or one a stream."""
    requests_by_concurrency: dict[Streams, Count] = Field(default_factory=dict)
    """The count for single concurrencies, such as `{ 64 = 256 }`. `requests` wins over it."""
    dataset: Dataset = "random"
    """`text` is natural prose and code. The others are random tokens, and differ only for SGLang's tool."""
    range_ratio: Annotated[float, Field(gt=0, le=1)] = 1.0
    """Lengths are drawn from this share of the stated length up to all of it. 1 keeps them exact."""
    flush_cache: bool = True
    """Keep the engine's prefix cache from helping. With `false`, every run sends the same prompts."""
    seed: Annotated[int, Field(ge=0, lt=2**31)] = 0
    """The seed of the prompts."""
    request_timeout: Deadline = 600.0
    """How long a request may go without a token."""
    time_limit: Deadline | None = None
    """No request starts after this. By default 60 s for the default workload, and no limit for any other."""
    goodput: Goodput = Field(default_factory=Goodput)
    floors: Annotated[
        tuple[Floor, ...], BeforeValidator(lambda value: [value] if isinstance(value, dict) else value)
    ] = ()
    max_regression: Annotated[float, Field(gt=0, le=1)] = 0.15
    """The share of the previous release's speed that may be lost on the same workload. 1 allows any loss."""

    @model_validator(mode="after")
    def _floors_can_apply(self) -> Self:
        limits = self.goodput
        for floor in self.floors:
            if floor.concurrency and floor.concurrency not in self.concurrency:
                raise ValueError(f"floors: concurrency {floor.concurrency} is not one that is measured")
            if floor.goodput_per_s and not (limits.ttft_ms or limits.tpot_ms or limits.e2e_ms):
                raise ValueError("floors: goodput_per_s needs a limit in [benchmark.goodput]")
        return self
