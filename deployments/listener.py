"""The webhook receiver's socket, token and thread."""

from __future__ import annotations

import os
import secrets
import socket
import threading
from collections.abc import Sequence
from pathlib import Path

import uvicorn

from preheat.deployments.hints import Hints
from preheat.deployments.webhook import Watched, receiver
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
        six = ":" in settings.host
        self.url = f"http://{f'[{settings.host}]' if six else settings.host}:{settings.port}/hooks"
        try:
            family = socket.AF_INET6 if six else socket.AF_INET
            self._socket = socket.create_server((settings.host, settings.port), family=family)
        except OSError as error:
            raise Refused(
                f"the webhook cannot listen at {self.url}: {os.strerror(error.errno or 0)}",
                hint="Change [webhook] in the serve file, or end the `preheat serve` that has the port.",
            ) from None

    def start(self, server: Server, watched: Sequence[Watched]) -> None:
        app = receiver(self._token, watched, Hints(server).add)
        # No access log: some registries can send the token only in the address.
        config = uvicorn.Config(app, log_config=None, access_log=False, limit_concurrency=_MOST_CONNECTIONS)
        run = uvicorn.Server(config).run
        threading.Thread(target=run, args=([self._socket],), name="webhook", daemon=True).start()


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
