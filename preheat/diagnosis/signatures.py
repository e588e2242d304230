"""The table of faults that a log can show. faults/README.md explains its fields."""

from __future__ import annotations

import functools
import re
import tomllib
from importlib import resources
from typing import Literal

from pydantic import Field

from preheat.record import Record

Verdict = Literal["fatal", "transient", "transient_once", "retry_empty_cache", "unknown"]
Kind = Literal[
    "cause",
    "error",
    "killed",
    "vanished",
    "suspect",
    "waiting",
    "last",
    "general",
    "echo",
    "wrapper",
    "notice",
]
# Among rows of one kind, the earlier wins.
_SUBJECTS = ("llama_cpp", "launch", "network", "memory", "gpu", "compile", "model", "settings", "processes")


class Signature(Record):
    """One row of a table in faults/."""

    id: str
    kind: Kind
    pattern: re.Pattern[str]
    when: str = ""
    message: str = ""
    advice: dict[str, str] = Field(default_factory=dict)
    hint: str | None = None
    verdict: Verdict = "unknown"
    stops: bool = False
    rdma_warning: bool = False


@functools.cache
def signatures() -> tuple[Signature, ...]:
    """What a rank's own log can show."""
    return tuple(signature for subject in _SUBJECTS for signature in _table(subject))


@functools.cache
def kernel_signatures() -> tuple[Signature, ...]:
    return _table("kernel")


def signature_named(name: str) -> Signature:
    return next(signature for signature in signatures() if signature.id == name)


def _table(subject: str) -> tuple[Signature, ...]:
    rows = tomllib.loads((resources.files(__package__) / "faults" / f"{subject}.toml").read_text("utf-8"))
    return tuple(Signature.model_validate({"id": name, **row}, extra="forbid") for name, row in rows.items())
