"""How preheat's flows and tasks are declared."""

from __future__ import annotations

import functools
import inspect
import logging
import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar

from prefect import Flow, Task
from prefect.cache_policies import NO_CACHE
from prefect.context import FlowRunContext
from prefect.exceptions import TerminationSignal
from prefect.runtime import task_run
from prefect.utilities.callables import parameter_schema

from preheat.errors import PreheatError
from preheat.server.attach import attached_server
from preheat.server.slots import outlast_failed_renewals
from preheat.tasks.reporting.form_words import for_its_reader
from preheat.tasks.reporting.names import first_name
from preheat.tasks.reporting.origin import is_from_a_form, origin_passed_on
from preheat.tasks.reporting.states import ended_by, ended_with, tell_of_cancel
from preheat.tasks.trimming import trimmed

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_TASK_NAMES: set[str] = set()


class _AttachedFlow(Flow[Arguments, Result]):
    """Called from Python with no server set, it uses preheat's own and not Prefect's slow temporary one."""

    if not TYPE_CHECKING:

        def __call__(self, *args, **kwargs):
            with attached_server():
                return super().__call__(*map(_plain, args), **{k: _plain(v) for k, v in kwargs.items()})

        def __init__(self, fn, **options):
            # Prefect would work out the schema of the parameters now, and only a deployment needs it.
            fn.__signature__ = inspect.Signature()
            try:
                super().__init__(fn, **options)
            finally:
                del fn.__signature__
            for name in ("__signature__", "parameters"):
                vars(self).pop(name, None)

        @functools.cached_property
        def parameters(self):
            return parameter_schema(self.fn)

    def serialize_parameters(self, parameters: dict[str, Any]) -> dict[str, Any]:
        """Prefect imports FastAPI for this, which a command's strings and flags have no need of."""
        others = {name: value for name, value in parameters.items() if not _is_json(value)}
        return parameters | super().serialize_parameters(others)


def service_flow(name: str) -> Callable[[Callable[Arguments, Result]], Flow[Arguments, Result]]:
    """A flow whose runs are named for their service and cluster, and end in a state that says how."""

    def declare(body: Callable[Arguments, Result]) -> Flow[Arguments, Result]:
        return _AttachedFlow(
            _ending_in_a_state(body), name=name, flow_run_name=lambda: first_name(name), persist_result=False
        )

    return declare


def _ending_in_a_state(body: Callable[..., Result]) -> Callable[..., Result]:
    """Prefect takes a state that is returned as the run's own, and hands what it holds to the caller."""

    @functools.wraps(body)
    def run(*args: Any, **kwargs: Any) -> Any:
        context = FlowRunContext.get()
        if not (context and context.flow and context.flow.fn is run):
            return body(*args, **kwargs)
        given = inspect.signature(body).bind(*args, **kwargs)
        try:
            with origin_passed_on():
                return ended_with(body(**trimmed(given, from_a_form=is_from_a_form())))
        except PreheatError as error:
            return ended_by(error)
        except TerminationSignal:
            if is_from_a_form():
                tell_of_cancel()
            raise

    return run


def stage_task(name: str, **options: Any) -> Callable[[Callable[Arguments, Result]], Task[Arguments, Result]]:
    """A task whose runs are named for their stage and, if it has a `node` parameter, their node."""

    def run_name() -> str:
        given = task_run.parameters
        stage = getattr(given.get("run"), "prefix", "") + name
        return f"{stage} · {given['node']}" if "node" in given else stage

    _TASK_NAMES.add(name)
    # Connections cannot be hashed or pickled, and a stage reads the nodes anew each time anyway.
    return lambda body: Task(
        body, name=name, task_run_name=run_name, cache_policy=NO_CACHE, persist_result=False, **options
    )


def _plain(value: object) -> object:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _is_json(value: object) -> bool:
    return all(map(_is_json, value)) if type(value) is list else type(value) in (str, int, bool, type(None))


def _as_expected(record: logging.LogRecord) -> bool:
    """An expected failure has said all there is to say, and is no surprise to Prefect's engine."""
    if record.exc_info and isinstance(record.exc_info[1], PreheatError):
        record.exc_info = None
        if str(record.msg).startswith("Engine execution exited"):
            return False
    if record.levelno >= logging.ERROR and isinstance(
        getattr(FlowRunContext.get(), "flow", None), _AttachedFlow
    ):
        record.msg, record.args = for_its_reader(record.getMessage()), ()
    return True


def _says_something(record: logging.LogRecord) -> bool:
    """The graph shows that a task has ended. A line for each would bury the progress in the log."""
    ours = str(getattr(record, "task_name", "")) in _TASK_NAMES
    return not (ours and record.getMessage().startswith("Finished in state Completed"))


outlast_failed_renewals(_AttachedFlow)
logging.getLogger("prefect.flow_runs").addFilter(_as_expected)
logging.getLogger("prefect.task_runs").addFilter(_as_expected)
logging.getLogger("prefect.task_runs").addFilter(_says_something)
