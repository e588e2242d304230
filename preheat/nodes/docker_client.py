"""The Docker SDK's client, on sockets that the caller makes."""

from __future__ import annotations

import socket
from collections.abc import Callable
from typing import Any

import docker
import urllib3
from docker.transport.unixconn import UnixHTTPAdapter


class _Adapter(UnixHTTPAdapter):
    def __init__(self, dial: Callable[[], socket.socket], channels: int) -> None:
        super().__init__("http+unix:///unused")

        class Connection(urllib3.connection.HTTPConnection):
            def connect(self) -> None:
                self.sock = dial()

        self._pool = urllib3.HTTPConnectionPool("localhost", maxsize=channels, block=True)
        self._pool.ConnectionCls = Connection

    def get_connection(self, url: Any, proxies: Any = None) -> Any:
        return self._pool


def client_on(dial: Callable[[], socket.socket], channels: int, timeout: int) -> docker.APIClient:
    client = docker.APIClient("unix:///unused", version="1.41", timeout=timeout)
    client.trust_env = False
    client.mount("http+docker://", _Adapter(dial, channels))
    # Newer daemons refuse old API versions, and the SDK only negotiates over its own adapter.
    client._version = client.version(api_version=False)["ApiVersion"]  # type: ignore[attr-defined]
    return client
