"""A serve file's `[[notify]]`: where alerts go."""

from __future__ import annotations

import re
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from preheat.spec.table import Table
from preheat.spec.values import Line

Notice = Literal[
    "deployed",
    "unchanged",
    "rolled_back",
    "failed",
    "refused",
    "update_waiting",
    "healed",
    "crash_loop",
    "unreachable",
    "crashed",
]


def _block(text: str) -> str:
    if not re.fullmatch(r"[a-z0-9-]+/[a-z0-9-]+", text):
        raise ValueError(f"{text!r} should be a block's type and name, such as slack-webhook/operators")
    return text


class Notify(Table):
    """Where to send events."""

    block: Annotated[Line, AfterValidator(_block)]
    """A Prefect notification block, as `TYPE/NAME`."""
    on: Annotated[tuple[Notice, ...], Field(min_length=1)] = (
        "rolled_back",
        "failed",
        "healed",
        "crash_loop",
        "unreachable",
        "crashed",
    )
    """The events to send."""
