"""The SSH transport: one connection to a node, with a channel for each running command."""

from __future__ import annotations

import contextlib
import shlex
import threading
from collections.abc import Iterator, Sequence

import paramiko

from preheat.nodes.ssh_login import TIMEOUT, log_in
from preheat.nodes.ssh_route import Hop
from preheat.nodes.transport import ConnectionLost
from preheat.secrets import Secrets


@contextlib.contextmanager
def _as_os_error() -> Iterator[None]:
    try:
        yield
    except (paramiko.SSHException, EOFError) as error:
        raise OSError(str(error)) from error


class _Channel:
    def __init__(self, channel: paramiko.Channel, owner: SshTransport) -> None:
        self._channel = channel
        self._owner = owner

    def send(self, data: bytes | memoryview) -> None:
        # sendall would copy the remainder after every packet.
        sent = 0
        with _as_os_error():
            while sent < len(data):
                count = self._channel.send(bytes(data[sent : sent + self._channel.out_max_packet_size]))
                if not count:
                    raise OSError("the channel is closed")
                sent += count

    def receive(self) -> bytes:
        with _as_os_error():
            data = self._channel.recv(1 << 18)
        self._owner.received += len(data)
        return data

    def complaint(self) -> str:
        text = b""
        while self._channel.recv_stderr_ready():
            text += self._channel.recv_stderr(1 << 16)
        return text[-2000:].decode(errors="replace").strip()

    def close(self) -> None:
        with contextlib.suppress(OSError), _as_os_error():
            self._channel.close()


class SshTransport:
    python = "python3"

    def __init__(self, name: str, route: Sequence[Hop], secrets: Secrets) -> None:
        self._name = name
        self.received = 0
        self._closing = threading.Lock()
        self._clients: list[paramiko.SSHClient] = []
        self._transport: paramiko.Transport | None = None
        try:
            for hop in route:
                self._clients.append(log_in(name, hop, self._transport, secrets))
                self._transport = self._clients[-1].get_transport()
        except BaseException:
            self.close()
            raise

    def open(self, argv: Sequence[str]) -> _Channel:
        assert self._transport
        try:
            with _as_os_error():
                channel = self._transport.open_session(timeout=TIMEOUT)
                channel.exec_command(shlex.join(argv))
        except OSError as error:
            raise ConnectionLost(f"cannot open an SSH channel: {error}", node=self._name) from error
        return _Channel(channel, self)

    def close(self) -> None:
        with self._closing:
            for client in reversed(self._clients):
                client.close()
