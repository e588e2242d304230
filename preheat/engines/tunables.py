"""What `preheat tune` asks of an engine."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from preheat.spec.flags import Flags

Space = Mapping[str, tuple[str, ...]]
"""A flag, as `--set` names it, to the values to try."""


@dataclass(frozen=True)
class Tunables:
    space: Callable[[Flags], Space] = lambda _: {}
    """What to try when the operator names nothing. None of it changes answers or a request's context."""
    speculates: Callable[[Flags], bool] = lambda _: False
    """Whether these flags turn speculative decoding on."""
    busy_streams: int | None = None
    """A concurrency that keeps it busy, where the benchmark's default does not."""
