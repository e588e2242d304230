"""The Prefect state in which a run ends: its name says how, and its message says what serves now."""

from __future__ import annotations

from typing import Any

from prefect import State
from prefect.runtime import flow_run
from prefect.states import Completed, Failed

from preheat.bench.records import Result
from preheat.errors import PreheatError
from preheat.rollout.outcome import Outcome, RunFailed
from preheat.state.status import Status
from preheat.tasks.closing import account_given
from preheat.tasks.form_words import for_its_reader
from preheat.tasks.naming import subject_of, tag_of
from preheat.tasks.overview import health_in_words
from preheat.tasks.publishing import publish_account
from preheat.tasks.summary import Account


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
    outcome = Outcome.of_error(error)
    if not isinstance(error, RunFailed) and outcome.error:
        given = flow_run.parameters
        outcome = outcome.model_copy(
            update={
                "service": subject_of(given) or None,
                "cluster": given.get("cluster"),
                "error": outcome.error.reworded(for_its_reader),
            }
        )
        publish_account(Account(outcome))
    return Failed(name=_name(outcome), message=account_given(outcome).message, data=error)


def _name(outcome: Outcome) -> str:
    return outcome.outcome.title().replace("_", "")


def _measured(result: Result) -> str:
    subject, count = result.subject, len(result.points)
    about = [subject.release and f"release {subject.release}", subject.image and tag_of(subject.image)]
    named = ", ".join(filter(None, [subject.service or subject.url, *about]))
    return f"{named}: measured at {count} point{'s' * (count != 1)}. Nothing was changed."
