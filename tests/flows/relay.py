"""A loopback relay to the Prefect server, so that a test can take the server from one run alone."""

import contextlib
import socket
import threading
from urllib.parse import urlsplit


class Relay:
    def __init__(self, api_url):
        target = urlsplit(api_url)
        self._target = target.hostname, target.port
        self._sockets = [socket.create_server(("127.0.0.1", 0))]
        self.api_url = f"http://127.0.0.1:{self._sockets[0].getsockname()[1]}/api"
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self):
        for each in self._sockets:
            with each, contextlib.suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                pair = [self._sockets[0].accept()[0], socket.create_connection(self._target)]
                self._sockets += pair
                for ends in (pair, pair[::-1]):
                    threading.Thread(target=self._carry, args=ends, daemon=True).start()

    def _carry(self, source, sink):
        with contextlib.suppress(OSError):
            while data := source.recv(65536):
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)
