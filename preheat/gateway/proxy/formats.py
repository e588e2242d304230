"""The records of the folder, and the reply of the control API."""

from __future__ import annotations

import dataclasses
import hashlib
import json
import types
import typing
from dataclasses import dataclass, field
from typing import Any, TypeVar

FORMAT = 1
MIB = 1 << 20

T = TypeVar("T")


@dataclass(frozen=True)
class Limits:
    body_bytes: int = 256 * MIB
    buffered_bytes: int = 2048 * MIB
    """Of all the bodies that are being read, are held, or have had no reply yet."""
    held_requests: int = 8192
    idle_connections: int = 8192
    idle_seconds: float = 620.0
    """From a connection's start or last reply to the end of its next headers. Load balancers wait 600 s."""
    stall_seconds: float = 120.0
    """How long a client may send none of its body, or take none of its reply."""
    silence_seconds: float = 6.0
    """How long a node may acknowledge nothing before it is taken as dead."""


@dataclass(frozen=True)
class Settings:
    """`settings.json`. Only a new instance follows a change of the address, or turns TLS on or off."""

    host: str = "0.0.0.0"
    port: int = 4000
    hold: float = 300.0
    open: bool = False
    tls_cert: str | None = None
    tls_key: str | None = None
    limits: Limits = Limits()


@dataclass(frozen=True)
class Route:
    """`routes/SLUG.json`: where one replica serves."""

    replica: str
    service: str = ""
    seq: int = 0
    release: str = ""
    model: str = ""
    """The name that the engine answers to."""
    aliases: tuple[str, ...] = ()
    url: str = ""
    """Without /v1. A route with none is held."""
    health_path: str = "/health"
    key: str | None = field(default=None, repr=False)
    peers: tuple[str, ...] = ()
    """The addresses of the replica's other nodes."""
    held: bool = False
    paused_until: float = 0.0
    """It is held until then, in Unix time on the gateway's node."""
    removed: bool = False
    """The file stays, so that a late writer with a lower `seq` cannot bring the route back."""


@dataclass(frozen=True)
class Key:
    name: str
    sha256: str
    created: str = ""


@dataclass(frozen=True)
class Keys:
    """`keys.json`."""

    keys: tuple[Key, ...] = ()


@dataclass(frozen=True)
class Instance:
    """`instances/ID.json`. A proxy writes it before it reads the folder, and removes it when it exits."""

    id: str
    pid: int
    control_port: int
    ready: bool = False
    """It listens for clients."""
    retiring: bool = False
    port: int = 0


@dataclass(frozen=True)
class Backend:
    replica: str
    url: str
    routed: bool
    """The replica's route names this URL, and is neither held nor paused."""
    up: bool
    in_flight: int


@dataclass(frozen=True)
class Held:
    model: str
    requests: int


@dataclass(frozen=True)
class Status:
    """The reply to `GET /status`, `POST /reload` and `POST /retire` on the control port."""

    instance: Instance
    backends: tuple[Backend, ...] = ()
    held: int = 0
    requests: int = 0
    """Those that have not ended, the held ones included."""
    problems: tuple[str, ...] = ()
    """Files that could not be read."""
    held_for: tuple[Held, ...] = ()


def key_hash(key: str) -> str:
    """Keys are random and long, so a fast hash with no salt is enough."""
    return hashlib.sha256(key.encode(errors="surrogateescape")).hexdigest()


def dump(record: Any) -> str:
    return json.dumps({"format": FORMAT} | dataclasses.asdict(record), indent=1)


def load(kind: type[T], text: str | bytes) -> T:
    """Raises ValueError for a damaged record or a newer format. Unknown keys are ignored."""
    data = json.loads(text)
    if not isinstance(data, dict) or data.get("format") != FORMAT:
        raise ValueError(f"it is not a record of format {FORMAT}")
    return typing.cast(T, _typed(kind, data, "the record"))


def _typed(kind: Any, value: Any, name: str) -> Any:
    if isinstance(kind, types.UnionType):
        return None if value is None else _typed(kind.__args__[0], value, name)
    if typing.get_origin(kind) is tuple and isinstance(value, list):
        return tuple(_typed(kind.__args__[0], item, name) for item in value)
    if dataclasses.is_dataclass(kind) and isinstance(value, dict):
        return _record(kind, value)
    if type(value) is kind or (kind is float and type(value) is int):
        return value
    raise ValueError(f"{name} has the wrong type")


def _record(kind: Any, data: dict[str, Any]) -> Any:
    for known in dataclasses.fields(kind):
        if known.default is dataclasses.MISSING and known.name not in data:
            raise ValueError(f"{known.name} is missing")
    hints = typing.get_type_hints(kind)
    return kind(**{name: _typed(hints[name], value, name) for name, value in data.items() if name in hints})
