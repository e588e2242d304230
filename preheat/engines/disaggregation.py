"""What the planner asks of an engine that serves prefill and decode apart."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Protocol

from preheat.spec.flags import Flags
from preheat.spec.groups import Disaggregation, Router


@dataclass(frozen=True)
class Worker:
    """A prefill or decode group."""

    name: str
    role: str
    url: str
    bootstrap_port: int | None


@dataclass(frozen=True)
class RouterSeat:
    table: Router
    workers: tuple[Worker, ...]
    host: str
    port: int
    key_env: str | None
    """The variable that will hold the endpoint's key, if it has one."""
    take_port: Callable[[int], int]
    """Reserves the first free port from that one on."""


@dataclass(frozen=True)
class RouterLaunch:
    entrypoint: tuple[str, ...]
    args: tuple[str, ...]
    ports: tuple[int, ...]
    """The endpoint's comes first."""
    health_path: str


class Disaggregator(Protocol):
    role_ports: Mapping[str, tuple[int, int]]
    """Each role's HTTP and rendezvous ports."""
    metrics_port: int = 29000
    """The router's, by default."""

    def metrics_port_in(self, table: Router) -> int | None:
        """The one that the recipe chooses."""
        return None

    def transfer_flags(self, worker: Worker, flags: Flags, table: Disaggregation) -> Flags:
        """The group's flags, with those that move the KV cache."""

    def router(self, seat: RouterSeat) -> RouterLaunch: ...
