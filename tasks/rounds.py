"""How a scheduled round of the watch or the supervisor ends, and comes back."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime

from prefect import State
from prefect.events import emit_event
from prefect.runtime import deployment, flow_run
from prefect.states import Completed, Failed

from preheat.errors import PreheatError
from preheat.nodes.fleet import Fleet
from preheat.planning.names import event_resource
from preheat.server.attach import current_server
from preheat.server.runs import create_run, last_state_name


@dataclass(frozen=True)
class Round:
    fleet: Fleet
    service: str

    def well(self, name: str, message: str, event: str | None = None) -> State[str]:
        """The state's name says what was found, so the list of runs reads as a log."""
        if event:
            self._announce(event, message)
        return Completed(name=name, message=self.fleet.secrets.scrub(message), data=name)

    def badly(self, name: str, error: PreheatError, event: str) -> State[str]:
        """Trouble that lasts is announced once, not on every round."""
        message = ". ".join(filter(None, [str(error), error.hint]))
        server = current_server()
        if not (server and deployment.id and last_state_name(server, deployment.id) == name):
            self._announce(event, message)
        return Failed(name=name, message=self.fleet.secrets.scrub(message), data=error)

    def come_back(self, at: datetime) -> None:
        """The schedule alone could miss a short window. A run with no deployment has nothing to repeat."""
        if (server := current_server()) and deployment.id:
            key = f"{deployment.id} {self.service} {self.fleet.cluster.name} {at:%Y-%m-%dT%H:%M%z}"
            create_run(server, deployment.id, flow_run.parameters, at=at, once_for=key)

    def _announce(self, event: str, message: str) -> None:
        cluster = self.fleet.cluster.name
        resource = {
            "prefect.resource.id": event_resource(cluster, self.service),
            "prefect.resource.name": f"{self.service} on {cluster}",
            "preheat.service": self.service,
        }
        sentence = f"{self.service} on {cluster}: {self.fleet.secrets.scrub(message)}"
        emit_event(f"preheat.{event}", resource=resource, payload={"message": sentence})
