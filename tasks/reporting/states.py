"""The Prefect state in which a run ends: its name says how, and its message says what serves now."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

from prefect import State
from prefect.runtime import flow_run
from prefect.states import Completed, Failed

from preheat.bench.records import Result
from preheat.blocks.lookup import find_cluster, find_secrets
from preheat.errors import NodeUnreachable, PreheatError
from preheat.nodes.fleet import Fleet
from preheat.planning.names import image_tag
from preheat.rollout.outcome import Failure, Outcome, RunFailed
from preheat.state.status import Status
from preheat.tasks.reporting.form_words import for_its_reader
from preheat.tasks.reporting.last_look import account_given, account_of
from preheat.tasks.reporting.names import subject_of, tag_run
from preheat.tasks.reporting.origin import is_from_a_form
from preheat.tasks.reporting.overview import health_in_words
from preheat.tasks.reporting.summary import Account, publish_account


def ended_with(result: object) -> State[Any]:
    """The caller still gets `result`."""
    match result:
        case State():
            return result.model_copy(update={"message": result.message and for_its_reader(result.message)})
        case Outcome():
            return Completed(name=_name(result), message=account_given(result).message, data=result)
        case Result():
            return Completed(name="Measured", message=_measured(result), data=result)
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


def _account_of_error(error: PreheatError) -> Account:
    given = flow_run.parameters
    cluster, credentials = ((given.get(name) or "").strip() or None for name in ("cluster", "credentials"))
    failure = Failure.of(error).reworded(for_its_reader)
    outcome = Outcome.of_error(error).model_copy(
        update={"service": subject_of(given) or None, "cluster": cluster, "error": failure}
    )
    if cluster and is_from_a_form() and not isinstance(error, NodeUnreachable):
        with suppress(PreheatError):
            found = find_cluster(cluster)
            tag_run(found.name, outcome.service)
            with Fleet(found, find_secrets(credentials, found), cluster) as fleet:
                return account_of(outcome.model_copy(update={"cluster": found.name}), fleet, ())
    return Account(outcome)


def _name(outcome: Outcome) -> str:
    if outcome.outcome == "pruned" and flow_run.parameters.get("preview"):
        return "Previewed"
    return outcome.outcome.title().replace("_", "")


def _measured(result: Result) -> str:
    subject, count = result.subject, len(result.points)
    about = [subject.release and f"release {subject.release}", subject.image and image_tag(subject.image)]
    named = ", ".join(filter(None, [subject.service or subject.url, *about]))
    return f"{named}: measured at {count} point{'s' * (count != 1)}. Nothing was changed."
