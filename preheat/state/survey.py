"""What is on a cluster now: records, ranks and leases."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from preheat.errors import InputError, PreheatError, Refused
from preheat.nodes.fleet import Fleet, attempts, in_background
from preheat.nodes.node import Node
from preheat.nodes.runtime import runtime_of
from preheat.nodes.units import Unit
from preheat.state import ledger
from preheat.state.lease import Holder, holder_of
from preheat.state.records import Release, ServiceState


@dataclass(frozen=True)
class Survey:
    states: dict[str, ServiceState]
    units: tuple[Unit, ...]
    leases: dict[str, Holder]
    unreachable: dict[str, PreheatError]

    @property
    def services(self) -> list[str]:
        return sorted({*self.states, *(unit.service for unit in self.units)})

    @property
    def serving_nodes(self) -> set[str]:
        return {unit.node for unit in self.units if unit.running}

    def state(self, service: str) -> ServiceState:
        """An empty one, for a service that the cluster has never had."""
        return self.states.get(service) or ServiceState(service=service)

    def known(self, service: str) -> ServiceState:
        if service in self.services:
            return self.state(service)
        if self.unreachable and not self.services:
            raise next(iter(self.unreachable.values()))
        there = (
            f"Its services: {', '.join(self.services)}." if self.services else "Nothing is deployed on it."
        )
        silent = f" These nodes did not answer: {', '.join(self.unreachable)}." if self.unreachable else ""
        raise InputError(f"the cluster has no service named {service}", hint=there + silent)

    def units_of(self, service: str) -> list[Unit]:
        return [unit for unit in self.units if unit.service == service]

    def runs(self, release: Release) -> bool:
        return all_running(release, self.units)


def all_running(release: Release, units: Iterable[Unit]) -> bool:
    plan = release.plan
    up = {
        (unit.node, unit.label)
        for unit in units
        if unit.running and (unit.service, unit.fingerprint) == (plan.service, plan.fingerprint)
    }
    return all((rank.node, rank.label) in up for rank in plan.ranks)


def survey(fleet: Fleet, names: Iterable[str] | None = None) -> Survey:
    Copies = dict[str, ServiceState | ledger.DamagedRecord]

    def look(node: Node) -> tuple[Copies, Holder | None, list[Unit]]:
        units = in_background(lambda: runtime_of(node, fleet.cluster.runtime).units())
        return ledger.read_states(node), holder_of(node), units.result()

    nodes = fleet.nodes(names)
    copies = defaultdict(list)
    units: list[Unit] = []
    leases, unreachable = {}, {}
    for node, seen in zip(nodes, attempts(nodes, look), strict=True):
        if isinstance(seen, Refused):
            raise seen
        if isinstance(seen, PreheatError):
            unreachable[node.name] = seen
            continue
        for folder, copy in seen[0].items():
            copies[folder].append(copy)
        if seen[1] and not seen[1].is_dead:
            leases[node.name] = seen[1]
        units += seen[2]
    states = [ledger.newest(found) for found in copies.values()]
    return Survey({state.service: state for state in states}, tuple(units), leases, unreachable)


def require_reachable(seen: Survey, nodes: Sequence[str]) -> None:
    errors = [seen.unreachable[name] for name in nodes if name in seen.unreachable]
    if len(errors) == 1:
        raise Refused(errors[0].message, node=errors[0].node, hint=errors[0].hint, stage="preflight")
    if errors:
        listed = "".join(
            f"\n- {error}" + (f"\n  fix: {error.hint}" if error.hint else "") for error in errors
        )
        raise Refused(f"{len(errors)} nodes cannot be used:{listed}", node=None, stage="preflight")
