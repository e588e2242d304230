"""How a node's drain ended, in words."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from preheat.errors import PreheatError, Refused
from preheat.nodes.fleet import Fleet
from preheat.state.records import ServiceState
from preheat.state.replicas import service_of, wanted_replicas
from preheat.state.shifts import awaited_nodes
from preheat.state.survey import Survey
from preheat.upkeep.node_drain import still_on


@dataclass(frozen=True)
class DrainReport:
    fleet: Fleet
    surveyed: Survey
    """After the moves."""
    node: str
    records: Sequence[str]
    """Those that were on the node."""
    failures: Mapping[str, PreheatError]

    @property
    def moves(self) -> list[str]:
        return [f"{state.service} moved to {', '.join(state.nodes)}" for state in self._moved]

    @property
    def crowded(self) -> list[str]:
        """Warnings, for each move that ended where another service is due."""
        awaited = awaited_nodes(self.fleet, self.surveyed)
        return [
            f"{state.service} is now on {node}, where {awaited[node]} starts when its hours begin, "
            "and may leave it no room"
            for state in self._moved
            for node in state.nodes
            if node in awaited
        ]

    @property
    def _moved(self) -> list[ServiceState]:
        states = map(self.surveyed.state, self.records)
        return [state for state in states if state.serving and self.node not in state.nodes]

    def error(self) -> PreheatError | None:
        """Unless the node can be switched off now. The mark stands, so it is no refusal."""
        if not (left := still_on(self.surveyed, self.node)):
            return None
        left |= {name: str(error) for name, error in self.failures.items() if name in left}
        said = f"{' and '.join(left)} could not be moved off {self.node}, which stays marked as drained"
        reasons = (why if why.startswith(f"{name} ") else f"{name}: {why}" for name, why in left.items())
        return PreheatError(
            "\n- ".join([said, *reasons, *self.moves]),
            stage="move",
            hint=self._remedy(next(iter(left))),
            log=next((each.log for each in self.failures.values() if each.log), None),
        )

    def _remedy(self, record: str) -> str:
        service, error = service_of(self.surveyed, record), self.failures.get(record)
        stop = f"`{self.fleet.command('stop', service)}`"
        again = f"Then run `{self.fleet.command('node', 'drain', self.node)}` again."
        if error is None:
            return f"Wait for any run that is at work on it, or stop it with {stop}. {again}"
        if not (type(error) is Refused and error.stage == "lock"):
            return f"{error.hint or f'Mend that, or stop it with {stop}.'} {again}"
        count = len(wanted_replicas(self.surveyed, service))
        fewer = f"deploy {service} with replicas = {count - 1}, " if count > 1 else ""
        return (
            f"Nothing was stopped for it. Make room on another node, {fewer}or stop it with {stop}. {again} "
            f"To keep the node in use, run `{self.fleet.command('node', 'resume', self.node)}`."
        )


def gateway_warning(fleet: Fleet, node: str) -> str | None:
    if node != fleet.cluster.gateway_node:
        return None
    return (
        f"the gateway stays on {node}, as clients know its address. To serve while that node is off, "
        f"set another `node` under [gateway], run `{fleet.command('gateway', 'start')}`, "
        "and give the clients the new URL"
    )
