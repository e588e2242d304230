"""Keeping a run going when it loses its deployment's concurrency slot."""

from __future__ import annotations

import functools
from typing import Any

from prefect import Flow, get_run_logger
from prefect.client.orchestration import SyncPrefectClient
from prefect.context import FlowRunContext


def outlast_failed_renewals(kind: type[Flow[..., Any]]) -> None:
    """Prefect cancels a run whose slot's lease it cannot renew, even while the service is down.

    It has no setting for that, so for flows of this kind the failure never reaches it. The slot only keeps
    rounds from piling up: the lock that matters is on the nodes.
    """
    renew = SyncPrefectClient.renew_concurrency_lease

    @functools.wraps(renew)
    def renew_if_possible(*args: Any, **kwargs: Any) -> Any:
        try:
            return renew(*args, **kwargs)
        except Exception as error:
            context = FlowRunContext.get()
            if not (context and isinstance(context.flow, kind)):
                raise
            reason = str(error).partition("\n")[0] or type(error).__name__
            get_run_logger().warning("Prefect's lease renewal failed, and the run goes on: %s", reason)
            return None

    SyncPrefectClient.renew_concurrency_lease = renew_if_possible  # type: ignore[method-assign]
