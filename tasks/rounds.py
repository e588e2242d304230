"""How a scheduled round of the watch or the supervisor ends, what it announces, and how it comes back."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime

from prefect import State
from prefect.runtime import deployment, flow_run
from prefect.states import Completed, Failed

from preheat.errors import PreheatError
from preheat.nodes.fleet import Fleet
from preheat.server.attach import current_server
from preheat.server.faults import Faults
from preheat.server.runs import create_run
from preheat.state.survey import Survey
from preheat.tasks.announcing import announce, announce_outcome, holding_trouble
from preheat.tasks.reporting.form_words import for_its_reader
from preheat.upkeep.alerts import Alert, Fault, NodesDown, alerts_for, as_one

_TITLES = {"Unchecked": "cannot be checked", "NoAnswer": "cannot be watched", "NoGateway": "gateway down"}


class Round:
    def __init__(self, fleet: Fleet, service: str) -> None:
        self.fleet, self.service = fleet, service
        self.faults = Faults(current_server(), fleet.cluster.name, service, fleet.secrets.blocks)
        self._silent: dict[str, PreheatError] = {}
        self._announced: list[str] = []

    def saw(self, surveyed: Survey | None) -> None:
        """Any service's round can tell that a node is back."""
        if surveyed:
            self._silent = surveyed.unreachable
            back = {*surveyed.views} - {*surveyed.unreachable}
            self.faults.close(lambda fault: fault.kind == "node" and fault.about in back)

    def mended(self, *kinds: str, but: Fault | None = None) -> None:
        """This service's faults of these kinds are news if they return."""
        self.faults.close(lambda fault: fault.kind in kinds and fault.about == self.service and fault != but)

    def well(
        self, name: str, message: str, event: str | None = None, after: Sequence[str] = ()
    ) -> State[str]:
        """The state's name says what was found, so the list of runs reads as a log."""
        if event:
            self._announce(Alert(event, event.replace("_", " "), message), after)
        return Completed(name=name, message=self.fleet.secrets.scrub(message), data=name)

    def badly(self, name: str, error: PreheatError, event: str, fault: Fault | None = None) -> State[str]:
        """Trouble that lasts is announced once, whichever round finds it and whatever its state is called."""
        cause, gateway = error, self.fleet.cluster.gateway_node
        if name == "NoGateway":
            fault = Fault("gateway", self.fleet.cluster.name)
            cause = NodesDown([self._silent[gateway]]) if gateway in self._silent else error
        title = _TITLES.get(name) or ("crash loop" if event == "crash_loop" else name.lower())
        self.tell(alerts_for(cause, event, title, fault or Fault("check", self.service, name), self.service))
        message = ". ".join(filter(None, [str(error), error.hint]))
        return Failed(name=name, message=self.fleet.secrets.scrub(message), data=error)

    def tell(self, alerts: Sequence[Alert]) -> None:
        """The alerts are of one kind. Those that are news go out as one, as when a switch cuts off a rack."""
        told = [(each, self.faults.tell(each.fault, each.event) if each.fault else ()) for each in alerts]
        if news := [(alert, before) for alert, before in told if alert.event not in before]:
            self._announce(as_one([alert for alert, _ in news]), news[0][1])

    @contextlib.contextmanager
    def attempting(self, fault: Fault, found: str | None = None) -> Iterator[None]:
        """The subflows that fail inside are all part of `fault`. A `healed` from inside tells of them too."""
        found, before = found and self._worded(found), len(self._announced)
        try:
            with holding_trouble() as held:
                yield
        finally:
            healed = "healed" in self._announced[before:]
            sent = ["healed"] if healed else []
            for outcome in reversed(held) if healed else held:
                announce_outcome(outcome, sent if healed else self.faults.tell(fault, outcome.outcome), found)
                sent.append(outcome.outcome)

    def come_back(self, at: datetime) -> None:
        """The schedule alone could miss a short window. A run with no deployment has nothing to repeat."""
        if (server := current_server()) and deployment.id:
            key = f"{deployment.id} {self.service} {self.fleet.cluster.name} {at:%Y-%m-%dT%H:%M%z}"
            create_run(server, deployment.id, flow_run.parameters, at=at, once_for=key)

    def _announce(self, alert: Alert, after: Sequence[str]) -> None:
        alert = replace(alert, cause=self._worded(alert.cause), hint=alert.hint and self._worded(alert.hint))
        announce(alert, self.fleet.cluster.name, self.service, after)
        self._announced.append(alert.event)

    def _worded(self, text: str) -> str:
        return for_its_reader(self.fleet.secrets.scrub(text))
