"""The table of faults that a log can show."""

from __future__ import annotations

import functools
import re
import tomllib
from importlib import resources
from typing import Literal

from preheat.record import Record

Verdict = Literal["fatal", "transient", "transient_once", "retry_empty_cache", "unknown"]
Kind = Literal["cause", "suspect", "waiting", "last", "general", "echo", "wrapper", "notice"]


class Signature(Record):
    """One row of signatures.toml, which explains the fields."""

    id: str
    kind: Kind
    pattern: re.Pattern[str]
    message: str = ""
    hint: str | None = None
    verdict: Verdict = "unknown"
    stops: bool = False
    rdma_warning: bool = False


@functools.cache
def signatures() -> tuple[Signature, ...]:
    rows = tomllib.loads(resources.files(__package__).joinpath("signatures.toml").read_text("utf-8"))
    return tuple(Signature.model_validate({"id": name, **row}, extra="forbid") for name, row in rows.items())


def signature_named(name: str) -> Signature:
    return next(signature for signature in signatures() if signature.id == name)
