"""How preheat's flows and tasks are declared."""

from __future__ import annotations

import logging
import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar

from prefect import Flow, Task
from prefect.cache_policies import NO_CACHE
from prefect.runtime import flow_run, task_run

from preheat.errors import PreheatError
from preheat.server.attach import attached_server
from preheat.server.slots import outlast_failed_renewals

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_TASK_NAMES: set[str] = set()


class _AttachedFlow(Flow[Arguments, Result]):
    """Called from Python with no server set, it uses preheat's own and not Prefect's slow temporary one."""

    if not TYPE_CHECKING:

        def __call__(self, *args, **kwargs):
            with attached_server():
                return super().__call__(*map(_plain, args), **{k: _plain(v) for k, v in kwargs.items()})


def service_flow(name: str) -> Callable[[Callable[Arguments, Result]], Flow[Arguments, Result]]:
    """A flow whose runs are named for their service and cluster."""

    def run_name() -> str:
        given = flow_run.parameters
        subject = given.get("service") or _short(given.get("recipe") or "")
        return " ".join(filter(None, [name, subject, "on", _short(given.get("cluster") or "")]))

    return lambda body: _AttachedFlow(body, name=name, flow_run_name=run_name, persist_result=False)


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


def _short(given: Any) -> str:
    if not isinstance(given, str):
        return str(given["service"] if isinstance(given, dict) else given.service)
    path = Path(given)
    if path.name == "recipe.toml":
        return path.parent.name
    return path.stem if path.suffix in (".toml", ".yaml", ".yml") else path.name


def _without_traceback(record: logging.LogRecord) -> bool:
    """An expected failure has said all there is to say."""
    if record.exc_info and isinstance(record.exc_info[1], PreheatError):
        record.exc_info = None
    return True


def _says_something(record: logging.LogRecord) -> bool:
    """The graph shows that a task has ended. A line for each would bury the progress in the log."""
    ours = str(getattr(record, "task_name", "")) in _TASK_NAMES
    return not (ours and record.getMessage().startswith("Finished in state Completed"))


outlast_failed_renewals(_AttachedFlow)
logging.getLogger("prefect.flow_runs").addFilter(_without_traceback)
logging.getLogger("prefect.task_runs").addFilter(_without_traceback)
logging.getLogger("prefect.task_runs").addFilter(_says_something)
