"""How the present run was started. Prefect's own answer asks the server, which may be away."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from prefect.context import FlowRunContext

_under_a_deployment: ContextVar[bool] = ContextVar("under a deployment", default=False)


def is_from_a_form() -> bool:
    """Or from a schedule or the API: it is a deployment's own run, and no subflow of one."""
    context = FlowRunContext.get()
    return bool(context and context.flow_run and context.flow_run.deployment_id)


def is_read_in_the_ui() -> bool:
    """It is such a run or one of its subflows, so no one watches it in a terminal."""
    return _under_a_deployment.get() or is_from_a_form()


@contextmanager
def origin_passed_on() -> Iterator[None]:
    token = _under_a_deployment.set(is_read_in_the_ui())
    try:
        yield
    finally:
        _under_a_deployment.reset(token)
