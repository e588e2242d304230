"""The tables that tune a deploy. Changing one relaunches nothing."""

from __future__ import annotations

from typing import Literal

from preheat.spec.gates import Benchmark, Warmup
from preheat.spec.table import Table
from preheat.spec.values import Count, Deadline, Seconds

__all__ = ["Benchmark", "Boot", "Cache", "Rollout", "Warmup"]


class Boot(Table):
    """Deadlines and retries. A duration is seconds, or text such as `"20m"` or `"1h"`."""

    cold_timeout: Deadline = 3600.0
    """The deadline of a boot that has no warm cache. Never below a warmup timeout that `[env]` declares."""
    warm_timeout: Deadline = 1200.0
    """The deadline of a boot that has passed on these nodes before. It has the same floor."""
    stall_timeout: Deadline = 600.0
    """How long no rank may make progress before the boot counts as hung."""
    attempts: Count = 3
    """How many times all ranks are launched before the deploy gives up."""
    backoff: Seconds = 10.0
    """The wait before the second attempt."""
    max_downtime: Deadline | None = None
    """A bound on all attempts together."""
    drain_timeout: Seconds = 60.0
    """How long requests in flight may take to finish before the ranks are stopped."""
    stop_timeout: Seconds = 30.0
    """How long a rank may take to exit before it is killed."""
    rehearse: bool = True
    """[Try](rehearsal.md) the mods, the flags and the GPU request before the old release is stopped."""
    rehearsal_timeout: Deadline = 180.0
    """How long a rank's rehearsal may take. Past it, the deploy goes on."""


class Cache(Table):
    """The persistent JIT cache. There is one for each image and hardware type."""

    inherit: bool = False
    """Start a new image's cache from a copy of the previous release's."""


class Rollout(Table):
    """How a new release [takes the place](gateway.md#changes) of the old one."""

    overlap: Literal["auto", "never"] = "auto"
    """`auto` boots it beside the old one where there is room. `never` stops the old one first."""
    linger: Seconds = 1800.0
    """How long the old one may go on finishing its requests, once the new one beside it has the traffic."""
    preload: bool = True
    """Before the old one stops, read the new weights into the [page cache](changes.md#shorter-downtime)."""
