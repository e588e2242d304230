"""What one copy of a service takes of a cluster: nodes, GPUs and ports."""

from __future__ import annotations

from pydantic import Field

from preheat.record import Record


class Share(Record):
    """What it takes of one node."""

    node: str
    gpus: tuple[int, ...] | None = None
    """By index. None is the whole node."""
    gpu_memory_gb: float | None = None
    """How much of each of those GPUs. None is all of it."""
    ports: tuple[int, ...] = ()
    port_of: dict[str, int] = Field(default_factory=dict, exclude_if=lambda ports: not ports)
    """The first port for each use, such as `http` or `rendezvous`."""
    gpu_size_gb: float | None = Field(default=None, exclude_if=lambda size: size is None)
    """The memory that `gpu_memory_gb` is a part of. It is kept, so that the engine's flag stays the same."""
    address: str | None = Field(default=None, exclude_if=lambda address: address is None)
    """Behind a gateway, on the first node: the one address that the API listens on."""
    private: bool = Field(default=False, exclude_if=lambda private: not private)
    """No client is meant to reach it, so it keeps `address` with or without a gateway."""

    def common_gpus(self, other: Share) -> bool:
        if self.node != other.node:
            return False
        return self.gpus is None or other.gpus is None or not set(self.gpus).isdisjoint(other.gpus)


class Allocation(Record):
    shares: tuple[Share, ...]
    """In the order of its ranks."""

    @property
    def nodes(self) -> tuple[str, ...]:
        return tuple(share.node for share in self.shares)

    def on(self, node: str) -> Share | None:
        return next((share for share in self.shares if share.node == node), None)
