"""The table that tells `preheat tune` what to search for. A deploy ignores it."""

from __future__ import annotations

import json
from typing import Annotated, Literal

from pydantic import BeforeValidator, ConfigDict, Field

from preheat.spec.gates import Concurrencies, Depths, Goodput, Lengths
from preheat.spec.table import Table
from preheat.spec.values import Count, Deadline, Line, Text

Goal = Literal["throughput", "latency", "goodput"]
MOST_CONFIRMATIONS = 10


def _flattened(table: object) -> object:
    """TOML reads `env.NAME = [...]` as a table inside a table."""
    if not isinstance(table, dict):
        return table
    flat: dict[str, object] = {}
    for key, values in table.items():
        inner = _flattened(values)
        if isinstance(inner, dict) and inner:
            flat |= {f"{key}.{name}": each for name, each in inner.items()}
        else:
            flat[key] = values
    return flat


def _as_json(value: object) -> object:
    return json.dumps(value, default=str) if isinstance(value, dict | list) else value


Choices = Annotated[tuple[Annotated[Text, BeforeValidator(_as_json)], ...], Field(min_length=1)]


class Workload(Table):
    """What each trial is measured on. A key that is left out comes from `[benchmark]`."""

    concurrency: Concurrencies | None = None
    """How many requests are in flight. For `latency`, by default only the lowest of `[benchmark]`."""
    input_len: Lengths | None = None
    """New tokens in each prompt."""
    output_len: Lengths | None = None
    """Tokens that each request generates."""
    prefix_len: Depths | None = None
    """Tokens ahead of the input that all requests share."""
    requests: Count | None = None
    """Requests at each point."""
    dataset: Literal["random", "random-ids", "text"] | None = None
    """With speculative decoding, `text` unless `[benchmark]` names another."""


class Tune(Table):
    """What `preheat tune` searches for. A deploy ignores it."""

    model_config = ConfigDict(serialize_by_alias=True)

    space: Annotated[dict[Line, Choices], BeforeValidator(_flattened)] = Field(
        default_factory=dict, alias="try"
    )
    """The values to try, as `FLAG = [A, B]`, with the keys and values of `--set`. By default the engine's."""
    goal: Goal = "throughput"
    """`throughput`, `latency`, or `goodput`, which needs limits."""
    limits: Goodput = Field(default_factory=Goodput)
    trials: Annotated[Count, Field(le=1000)] | None = None
    """The most combinations to boot. By default 12, or as many as `time_limit` allows."""
    time_limit: Deadline | None = None
    """No new combination is tried after this. The confirmation comes on top."""
    confirmations: Annotated[int, Field(ge=2, le=MOST_CONFIRMATIONS)] = 3
    """The most rounds in which the best trial and the recipe as it is are measured again, from 2 to 10."""
    workload: Workload = Field(default_factory=Workload)
