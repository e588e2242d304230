"""A serve file's `[[notify]]`: where alerts go."""

from __future__ import annotations

import re
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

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
    "slow",
    "disk_filling",
    "memory_low",
    "started",
    "stopped",
    "removed",
    "drained",
    "resumed",
    "applied",
]
_USUAL: tuple[Notice, ...] = (
    "rolled_back",
    "failed",
    "healed",
    "crash_loop",
    "unreachable",
    "crashed",
    "slow",
    "disk_filling",
    "memory_low",
)


def _block(text: str) -> str:
    if "://" in text:
        raise ValueError('should be a block\'s type and name. For a webhook, write url = { secret = "NAME" }')
    if not re.fullmatch(r"[a-z0-9-]+/[a-z0-9-]+", text):
        raise ValueError(f"{text!r} should be a block's type and name, such as slack-webhook/operators")
    return text


def _not_in_the_file(given: object) -> object:
    """What was given is not repeated, as it may be the URL."""
    if not isinstance(given, dict | SecretName | None):
        raise ValueError('should be { secret = "NAME" }, as anyone who has a webhook\'s URL can post to it')
    return given


def _name(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", text):
        raise ValueError("should be the secret's name, such as ALERT_URL, and not its value")
    return text


class SecretName(Table):
    """A value that is kept out of the file."""

    secret: Annotated[str, AfterValidator(_name)]
    """A variable in the environment of `preheat serve`, or one of a credentials block's other secrets."""


class Notify(Table):
    """Where to send events."""

    block: Annotated[Line, AfterValidator(_block)] | None = None
    """A Prefect notification block, as `TYPE/NAME`."""
    on: Annotated[tuple[Notice, ...], Field(min_length=1)] = _USUAL
    """The events to send."""
    url: Annotated[SecretName | None, BeforeValidator(_not_in_the_file)] = None
    """In place of `block`, a webhook that is sent JSON: `{ secret = "NAME" }`."""
    credentials: Line | None = None
    """The credentials block that holds that secret. The environment wins."""

    @model_validator(mode="after")
    def _has_one_receiver(self) -> Self:
        if (self.block is None) == (self.url is None):
            raise ValueError('should have either block = "TYPE/NAME" or url = { secret = "NAME" }')
        if self.credentials and not self.url:
            raise ValueError("credentials is only for finding the secret of a url")
        return self
