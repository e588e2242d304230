"""The kinds of value that recipe and cluster files share."""

from __future__ import annotations

import ipaddress
import re
from typing import Annotated, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Discriminator,
    Field,
    Tag,
    model_validator,
)

from preheat.spec.table import Table

CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\ud800-\udfff]")
_SECONDS = {"": 1, "s": 1, "m": 60, "min": 60, "h": 3600}


class WrittenFloat(float):
    """Remembers its spelling, so that an unquoted 12.10 does not reach an engine as 12.1."""

    text: str

    def __new__(cls, text: str) -> Self:
        number = super().__new__(cls, text)
        number.text = text
        return number


def _as_text(value: object) -> object:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, WrittenFloat):
        return value.text
    return str(value) if isinstance(value, int | float) else value


def _passable(text: str) -> str:
    if "\0" in text:
        raise ValueError("holds a NUL character, which no program can be given")
    if re.search(r"[\ud800-\udfff]", text):
        raise ValueError("holds bytes that are not UTF-8 text")
    return text


def _one_line(text: str) -> str:
    if not text.strip():
        raise ValueError("is empty")
    if CONTROL_CHARACTER.search(text):
        raise ValueError(f"{text!r} holds a line break or a control character")
    return text


def _not_boolean(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError(f"should be a number, not {str(value).lower()}")
    return value


def _duration(value: object) -> object:
    if not isinstance(value, str):
        return _not_boolean(value)
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?(s|m|min|h|)", value.strip())
    if not match:
        raise ValueError(f'{value!r} is not a duration; write seconds, or "90s", "20m" or "1h"')
    return float(match[1]) * _SECONDS[match[2]]


def _host_path(path: str) -> str:
    if not (path == "~" or path.startswith(("/", "~/"))):
        raise ValueError(f"{path!r} should start with / or ~/, as it is a path on the nodes")
    return path.rstrip("/") or "/"


def _container_path(path: str) -> str:
    if not path.startswith("/") or not path.strip("/"):
        raise ValueError(f"{path!r} should be an absolute path below /")
    return path.rstrip("/")


def _variable(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_.-]*", name):
        raise ValueError(f"{name!r} is not the name of an environment variable")
    return name


def _address(text: str) -> str:
    return str(ipaddress.ip_address(text))


Text = Annotated[str, BeforeValidator(_as_text), AfterValidator(_passable)]
Line = Annotated[str, BeforeValidator(_as_text), AfterValidator(_one_line)]
Count = Annotated[int, Field(ge=1, le=1_000_000), BeforeValidator(_not_boolean)]
Port = Annotated[int, Field(ge=1, le=65535), BeforeValidator(_not_boolean)]
Seconds = Annotated[float, Field(ge=0), BeforeValidator(_duration)]
Deadline = Annotated[float, Field(gt=0), BeforeValidator(_duration)]
HostPath = Annotated[Line, AfterValidator(_host_path)]
ContainerPath = Annotated[Line, AfterValidator(_container_path)]
Variable = Annotated[str, AfterValidator(_variable)]
Address = Annotated[str, AfterValidator(_address)]


class Reference(Table):
    """An environment value that is filled in later. It has one of the two keys."""

    model_config = ConfigDict(serialize_by_alias=True)

    field: str | None = Field(default=None, alias="from")
    """A recipe key such as `port`, or one of `node_rank`, `head_ip` and `fabric_ip`."""
    secret: Variable | None = None
    """A secret, read at launch from the environment or the credentials block and never stored."""

    @model_validator(mode="after")
    def _names_one_source(self) -> Self:
        if (self.field is None) == (self.secret is None):
            raise ValueError('should be text, { from = "KEY" } or { secret = "NAME" }')
        return self


def _env_kind(value: object) -> str:
    return "[reference]" if isinstance(value, dict | Reference) else "[text]"


EnvValue = Annotated[
    Annotated[Text, Tag("[text]")] | Annotated[Reference, Tag("[reference]")], Discriminator(_env_kind)
]
Env = dict[Variable, EnvValue]


class Docker(Table):
    """Each key replaces what the hardware table gives. A recipe's wins over the cluster's."""

    privileged: bool | None = None
    """Run the container privileged."""
    ipc: Line | None = None
    """The IPC namespace: `host`, `private` or `shareable`."""
    user: Line | None = None
    """The user in the container, such as `1000:1000`."""
    devices: tuple[Line, ...] | None = None
    """Every device to pass in."""
    cap_add: tuple[Line, ...] | None = None
    """Every capability to add."""
    security_opt: tuple[Line, ...] | None = None
    """Every security option."""
    ulimits: dict[Variable, int] | None = None
    """Limits by name, such as `{ memlock = -1 }`. Those not named keep their values."""
