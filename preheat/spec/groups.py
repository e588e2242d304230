"""The tables of a recipe that serves prefill and decode apart."""

from __future__ import annotations

from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from preheat.spec.flags import checked_args
from preheat.spec.table import Table
from preheat.spec.values import Count, Env, Line, Port, Text

Args = Annotated[tuple[Text, ...], AfterValidator(checked_args)]
Command = Annotated[tuple[Line, ...], Field(min_length=1)]


class Group(Table):
    """Ranks that hold one copy of the model, on nodes of their own. Sizes default to the recipe's."""

    name: Annotated[str, Field(pattern=r"^[a-z][a-z0-9_]{0,29}$")] | None = None
    """Names its ranks. By default the role, then the role and a number: `decode`, `decode2`."""
    replicas: Annotated[Count, Field(le=1000)] = 1
    """How many such groups to run."""
    required_nodes: Count | None = None
    """The nodes of one replica."""
    tensor_parallel_size: Count | None = None
    """As in the recipe."""
    pipeline_parallel_size: Count | None = None
    """As in the recipe."""
    port: Port | None = None
    """Where the router reaches it: 30000 for prefill, 30100 for decode."""
    args: Args = ()
    """Added to the recipe's `args`. A flag named in both takes its value from here."""
    env: Env = Field(default_factory=dict)
    """Added to the recipe's `[env]`."""


Groups = Annotated[
    tuple[Group, ...], BeforeValidator(lambda value: [value] if isinstance(value, dict) else value)
]


class Disaggregation(Table):
    """How the KV cache gets from prefill to decode."""

    transfer_backend: Literal["mooncake", "nixl"] = "mooncake"
    """The library that moves it."""
    ib_device: Line | None = None
    """The RDMA devices for it. By default the library chooses."""
    bootstrap_port: Port = 8998
    """Where decode ranks find a prefill group."""


class Router(Table):
    """The router, which listens on the recipe's `host` and `port`, on the first node."""

    entrypoint: Command = ("python3", "-m", "sglang_router.launch_router")
    """Its command, in the recipe's image."""
    args: Args = ()
    """Its flags. preheat adds the workers' addresses."""
    env: Env = Field(default_factory=dict)
    """Its environment. It does not get the recipe's `[env]`."""
