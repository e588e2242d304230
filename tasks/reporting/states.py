"""The Prefect state in which a run ends: its name says how, and its message says what serves now."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

from prefect import State, get_run_logger
from prefect.runtime import flow_run
from prefect.states import Completed, Failed

from preheat.bench.records import Result
from preheat.blocks.lookup import find_cluster, find_secrets
from preheat.errors import NodeUnreachable, PreheatError
from preheat.nodes.fleet import Fleet
from preheat.rollout.outcome import Failure, Outcome, RunFailed
from preheat.state.status import Status
from preheat.tasks.in_time import if_in_time
from preheat.tasks.reporting.form_words import for_its_reader
from preheat.tasks.reporting.last_look import account_given, account_of, latest_account
from preheat.tasks.reporting.names import subject_of, tag_run
from preheat.tasks.reporting.origin import is_from_a_form
from preheat.tasks.reporting.overview import health_in_words
from preheat.tasks.reporting.summary import Account, publish_account

# Prefect kills a run 30 s after it is cancelled.
_LAST_WORDS_S = 8.0


def ended_with(result: object) -> State[Any]:
    """The caller still gets `result`."""
    match result:
        case State():
            return result.model_copy(update={"message": result.message and for_its_reader(result.message)})
        case Outcome():
            return Completed(name=_name(result), message=account_given(result).message, data=result)
        case Result():
            account = latest_account()
            return Completed(name="Measured", message=account and account.message, data=result)
        case Status():
            return Completed(name="Checked", message=health_in_words(result), data=result)
    return Completed(data=result)


def ended_by(error: PreheatError) -> State[Any]:
    """The caller still gets `error` raised. One that no run has told of yet is told of here."""
    if isinstance(error, RunFailed):
        account = account_given(error.outcome)
    else:
        account = _account_of_error(error)
        publish_account(account)
    return Failed(name=_name(account.outcome), message=account.message, data=error)


def tell_of_cancel() -> None:
    """The state is the runner's to set, so the log and the summary say what the run leaves behind."""
    outcome = _about_its_subject(Outcome(outcome="failed", message="cancelled"))
    account = if_in_time(lambda: _with_a_look(outcome), _LAST_WORDS_S) or Account(outcome)
    get_run_logger().warning("%s", account.message)
    publish_account(account)


def _account_of_error(error: PreheatError) -> Account:
    failure = Failure.of(error).reworded(for_its_reader)
    outcome = _about_its_subject(Outcome.of_error(error).model_copy(update={"error": failure}))
    return Account(outcome) if isinstance(error, NodeUnreachable) else _with_a_look(outcome)


def _about_its_subject(outcome: Outcome) -> Outcome:
    service = subject_of(flow_run.parameters) or None
    return outcome.model_copy(update={"service": service, "cluster": _given("cluster")})


def _given(name: str) -> str | None:
    return (flow_run.parameters.get(name) or "").strip() or None


def _with_a_look(outcome: Outcome) -> Account:
    if (cluster := outcome.cluster) and is_from_a_form():
        with suppress(PreheatError):
            found = find_cluster(cluster)
            tag_run(found.name, outcome.service)
            with Fleet(found, find_secrets(_given("credentials"), found), cluster) as fleet:
                return account_of(outcome.model_copy(update={"cluster": found.name}), fleet, ())
    return Account(outcome)


def _name(outcome: Outcome) -> str:
    if outcome.outcome == "pruned" and flow_run.parameters.get("preview"):
        return "Previewed"
    return outcome.outcome.title().replace("_", "")
