"""Calls to the Prefect server that a run waits for only briefly."""

from __future__ import annotations

import contextvars
from collections.abc import Callable
from concurrent.futures import wait
from typing import TypeVar

from prefect.artifacts import create_markdown_artifact

from preheat.nodes.fleet import in_background

Result = TypeVar("Result")

_PATIENCE = 5.0


def publish_markdown(key: str, description: str, markdown: str) -> None:
    if_in_time(lambda: create_markdown_artifact(markdown, key, description))


def if_in_time(work: Callable[[], Result], seconds: float = _PATIENCE) -> Result | None:
    """A server that is slow or away must neither fail a deploy nor hold it up."""
    context = contextvars.copy_context()
    done, _ = wait([in_background(lambda: context.run(work))], seconds)
    return next((each.result() for each in done if not each.exception()), None)
