"""A run's last look at its cluster, for its summary and for the overview."""

from __future__ import annotations

from collections.abc import Sequence
from contextvars import ContextVar

from prefect import State

from preheat.diagnosis.cause import Diagnosis
from preheat.nodes.fleet import Fleet
from preheat.rollout.outcome import Outcome
from preheat.server.attach import current_server
from preheat.server.overviews import find_overview
from preheat.state.status import Status
from preheat.tasks.publishing import if_in_time
from preheat.tasks.reporting.origin import is_read_in_the_ui
from preheat.tasks.reporting.overview import keep_overview, refresh_overview
from preheat.tasks.reporting.summary import Account

_LOOK_S = 30.0
_WELL = {"Healthy": "serving", "Stopped": "stopped"}
_CHANGES_NOTHING = ("unchanged", "refused", "prefetched", "evaluated", "pruned")

_latest: ContextVar[Account | None] = ContextVar("latest account", default=None)


def account_of(outcome: Outcome, fleet: Fleet, blamed: Sequence[Diagnosis]) -> Account:
    scrub = fleet.secrets.scrub
    ranks = [each.model_copy(update={"tail": tuple(map(scrub, each.tail))}) for each in blamed]
    found, url = _look(outcome, fleet) or (None, None)
    _latest.set(account := Account(outcome, ranks, found, url))
    return account


def account_given(outcome: Outcome) -> Account:
    """The one that its run published, which the flow's caller has no use for and so is not returned."""
    latest = _latest.get()
    return latest if latest and latest.outcome is outcome else Account(outcome)


def end_round(fleet: Fleet, service: str, ending: State[str]) -> State[str]:
    """Each round of supervision keeps the overview current."""
    if server := current_server():
        if_in_time(lambda: keep_overview(server, fleet, service, _WELL.get(str(ending.name))), _LOOK_S)
    return ending


def _look(outcome: Outcome, fleet: Fleet) -> tuple[Status, str] | None:
    """Someone at a terminal waits for a look only if there is an overview that the run has outdated."""
    if not (server := current_server()):
        return None
    if not is_read_in_the_ui() and (
        outcome.outcome in _CHANGES_NOTHING
        or not if_in_time(lambda: find_overview(server, fleet.cluster.name))
    ):
        return None
    if fleet.stopping.is_set():
        fleet.restart()
    return if_in_time(lambda: refresh_overview(server, fleet), _LOOK_S)
