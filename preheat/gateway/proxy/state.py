"""Reading the folder. A file that cannot be read keeps the meaning that it last had, or has none."""

from __future__ import annotations

import functools
import os
import ssl
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar, cast
from urllib.parse import urlsplit

from . import folder
from .formats import Keys, Route, Settings, load

T = TypeVar("T")


@dataclass(frozen=True)
class State:
    settings: Settings | None
    key_names: dict[str, str]
    """By the key's hash."""
    routes: tuple[Route, ...]
    secret: bytes
    tls: ssl.SSLContext | None
    retired: bool
    problems: tuple[str, ...]


class Reader:
    def __init__(self, path: Path, instance: str) -> None:
        self._path, self._instance = path, instance
        self._good: dict[str, tuple[object, Any]] = {}
        self._listed: list[str] = []
        self._problems: list[str] = []

    def read(self) -> State:
        self._problems = []
        settings = self._file(folder.SETTINGS, functools.partial(load, Settings), required=True)
        keys = self._file(folder.KEYS, functools.partial(load, Keys)) or Keys()
        routes = [self._file(name, _route) for name in self._route_files()]
        return State(
            settings=settings,
            key_names={key.sha256: key.name for key in keys.keys},
            routes=tuple(filter(None, routes)),
            secret=self._file(folder.SECRET, bytes.strip) or b"",
            tls=self._tls(settings) if settings else None,
            retired=os.path.exists(self._path / folder.retired_file(self._instance)),
            problems=tuple(self._problems),
        )

    def _route_files(self) -> list[str]:
        try:
            names = sorted(os.listdir(self._path / folder.ROUTES))
            self._listed = [f"{folder.ROUTES}/{name}" for name in names if name.endswith(".json")]
        except FileNotFoundError:
            self._listed = []
        except OSError as error:
            self._problems.append(f"{folder.ROUTES}: {error}")
        return self._listed

    def _file(self, name: str, parse: Callable[[bytes], T], *, required: bool = False) -> T | None:
        try:
            data = (self._path / name).read_bytes()
            self._keep(name, data, lambda: parse(data))
        except (OSError, ValueError, RecursionError) as error:
            if isinstance(error, FileNotFoundError) and not required:
                self._good.pop(name, None)
            else:
                self._problems.append(f"{name}: {error}")
        return cast(T, self._good[name][1]) if name in self._good else None

    def _tls(self, settings: Settings) -> ssl.SSLContext | None:
        cert, key = settings.tls_cert, settings.tls_key
        if cert:
            try:
                contents = [Path(name).read_bytes() for name in (cert, key or cert)]
                self._keep("tls", contents, lambda: _context(cert, key))
            except OSError as error:
                self._problems.append(f"the certificate {cert} and its key {key}: {error}")
        return cast(ssl.SSLContext, self._good["tls"][1]) if "tls" in self._good else None

    def _keep(self, name: str, source: object, make: Callable[[], object]) -> None:
        if name not in self._good or self._good[name][0] != source:
            self._good[name] = source, make()


def _route(data: bytes) -> Route:
    route = load(Route, data)
    url = urlsplit(route.url)
    if route.url and not (url.scheme in ("http", "https") and url.hostname and url.port != 0):
        raise ValueError("url is not an HTTP URL")
    if not (route.model or route.removed):
        raise ValueError("model is missing")
    if not route.health_path.startswith("/"):
        raise ValueError("health_path does not begin with /")
    if not f"{route.url}{route.health_path}{route.key}".isprintable():
        raise ValueError("url, health_path or key holds a control character")
    return route


def _context(cert: str, key: str | None) -> ssl.SSLContext:
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    # Without a password, OpenSSL would ask the terminal for that of an encrypted key.
    context.load_cert_chain(cert, key, password="")
    return context
