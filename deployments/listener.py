"""The sockets and threads of `serve`'s HTTP servers, and the webhook's token."""

from __future__ import annotations

import os
import secrets
import socket
import threading
from collections.abc import Sequence
from pathlib import Path

import uvicorn
from fastapi import FastAPI

from preheat.deployments.hints import Hints
from preheat.deployments.webhook import Watched, receiver
from preheat.engines.protocol import authority
from preheat.errors import InputError, Refused
from preheat.server.api import Server
from preheat.spec.home import preheat_home
from preheat.spec.serve_file import Webhook

_TOKEN_VARIABLE = "PREHEAT_WEBHOOK_TOKEN"
_SHORTEST_TOKEN = 16
_MOST_CONNECTIONS = 64


class Listener:
    """Takes its port when it is made, so that a clash is refused before anything is registered."""

    def __init__(self, settings: Webhook) -> None:
        self._token, self.token_source = _token()
        self.url = http_url(settings.host, settings.port) + "/hooks"
        self._socket = listen(
            settings.host, settings.port, f"the webhook cannot listen at {self.url}", "webhook"
        )

    def start(self, server: Server, watched: Sequence[Watched]) -> None:
        serve_in_background(receiver(self._token, watched, Hints(server).add), self._socket, "webhook")


def http_url(host: str, port: int) -> str:
    return f"http://{authority(host, port)}"


def listen(host: str, port: int, refusal: str, table: str) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise Refused(
            f"{refusal}: {os.strerror(error.errno or 0)}",
            hint=f"Change [{table}] in the serve file, or end the `preheat serve` that has the port.",
        ) from None


def serve_in_background(app: FastAPI, listening: socket.socket, name: str) -> None:
    # No access log: some registries can send the token only in the address.
    config = uvicorn.Config(app, log_config=None, access_log=False, limit_concurrency=_MOST_CONNECTIONS)
    threading.Thread(target=uvicorn.Server(config).run, args=([listening],), name=name, daemon=True).start()


def _token() -> tuple[str, str]:
    source, token = _TOKEN_VARIABLE, os.environ.get(_TOKEN_VARIABLE, "")
    if not token:
        path = _token_file()
        source, token = str(path), path.read_text()
    if len(token.strip()) < _SHORTEST_TOKEN or len(token.split()) != 1:
        raise InputError(
            f"the webhook's token, in {source}, needs {_SHORTEST_TOKEN} characters and no spaces"
        )
    return token.strip(), source


def _token_file() -> Path:
    path = preheat_home() / "webhook-token"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch(mode=0o600)
        path.write_text(secrets.token_urlsafe(32) + "\n")
    return path
