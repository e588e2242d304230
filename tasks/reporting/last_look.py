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
from preheat.tasks.in_time import if_in_time
from preheat.tasks.reporting.form_words import for_its_reader
from preheat.tasks.reporting.origin import is_read_in_the_ui
from preheat.tasks.reporting.overview import keep_overview, refresh_overview
from preheat.tasks.reporting.summary import Account, publish_account, sentences

_LOOK_S = 30.0
_WELL = {"Healthy": "serving", "Stopped": "stopped"}
_NEWS = ("Healed", "Deployed", "Started")
_CHANGES_NOTHING = ("unchanged", "refused", "prefetched", "evaluated", "pruned")

_latest: ContextVar[Account | None] = ContextVar("latest account", default=None)


def account_of(outcome: Outcome, fleet: Fleet, blamed: Sequence[Diagnosis]) -> Account:
    scrub = fleet.secrets.scrub
    ranks = [each.model_copy(update={"tail": tuple(map(scrub, each.tail))}) for each in blamed]
    found, url = _look(outcome, fleet) or (None, None)
    return noted(Account(outcome, ranks, found, url))


def noted(account: Account) -> Account:
    """For the state in which its run ends."""
    _latest.set(account)
    return account


def account_given(outcome: Outcome) -> Account:
    """The one that its run published, which the flow's caller has no use for and so is not returned."""
    latest = _latest.get()
    return latest if latest and latest.outcome is outcome else Account(outcome)


def latest_account() -> Account | None:
    return _latest.get()


def end_round(fleet: Fleet, service: str, ending: State[str]) -> State[str]:
    """Each round of supervision keeps the overview current. Only one that has news leaves a summary."""
    server, health = current_server(), _WELL.get(str(ending.name))
    looked = server and if_in_time(lambda: keep_overview(server, fleet, service, health), _LOOK_S)
    if not (looked and (ending.is_failed() or ending.name in _NEWS)):
        return ending
    said = for_its_reader(str(ending.message))
    outcome = Outcome(outcome="unchanged", service=service, cluster=fleet.cluster.name, message=said)
    publish_account(account := Account(outcome, (), *looked))
    return ending.model_copy(update={"message": sentences(ending.message, account.effect)})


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
