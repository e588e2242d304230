"""The Docker SDK over a node's one connection, on a bounded pool of channels."""

from __future__ import annotations

import contextlib
import shlex
import socket
import threading
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Protocol, TypeVar

from preheat.errors import PreheatError
from preheat.nodes.transport import ConnectionLost, Stream
from preheat.secrets import Secrets

# Many modules need DockerError, and a cluster of processes never needs the SDK.
if TYPE_CHECKING:
    import docker

Result = TypeVar("Result")

# sshd refuses an eleventh session, and the SDK alone would keep one for every URL it has used.
CHANNELS = 6
DIAL = ("docker", "system", "dial-stdio")
_TIMEOUT = 120


class DockerError(PreheatError):
    """Docker refused a request, or cannot be used."""

    status: int | None = None


class Host(Protocol):
    """What the link needs of its node."""

    name: str
    secrets: Secrets
    docker_answered: bool

    @property
    def user(self) -> str: ...

    def open(self, argv: Sequence[str]) -> Stream: ...

    def persist(self, attempt: Callable[[], Result]) -> Result: ...

    def pause(self, seconds: float) -> None: ...


class DockerLink:
    """`link(lambda api: api.containers())` outlasts a lost connection, and names the node on failure."""

    def __init__(self, node: Host) -> None:
        self._node = node
        self._client: docker.APIClient | None = None
        self._starting = threading.Lock()
        self._streams: set[Stream] = set()
        self._closes = 0
        self._complaint = ""

    def __call__(self, request: Callable[[docker.APIClient], Result]) -> Result:
        return self._node.persist(lambda: self._once(request))

    def close(self) -> None:
        """End every request in flight. A later one opens a new channel."""
        self._closes += 1
        for stream in list(self._streams):
            stream.close()

    def _once(self, request: Callable[[docker.APIClient], Result]) -> Result:
        import docker
        import requests
        import urllib3

        self._node.pause(0)
        try:
            return request(self._api())
        except docker.errors.APIError as error:
            said = self._node.secrets.scrub(str(error.explanation or error))
            failure = DockerError(f"Docker: {said}", node=self._node.name)
            failure.status = error.status_code
            raise failure from error
        except (requests.Timeout, urllib3.exceptions.TimeoutError) as error:
            hint = "See `journalctl -u docker` on the node."
            raise DockerError("Docker did not answer in time", node=self._node.name, hint=hint) from error
        except (requests.RequestException, urllib3.exceptions.HTTPError) as error:
            self._node.pause(0)
            raise self._unusable() from error

    def _unusable(self) -> PreheatError:
        complaint, self._complaint = self._complaint, ""
        if not complaint:
            return ConnectionLost("the connection to Docker was lost", node=self._node.name)
        if self._node.docker_answered:
            # It has answered before, so it is being restarted.
            return ConnectionLost(f"Docker has gone away: {complaint}", node=self._node.name)
        if "permission denied" in complaint.lower():
            user = shlex.quote(self._node.user)
            hint = f"Add the SSH user to the docker group: sudo usermod -aG docker {user}"
        elif "command not found" in complaint or "docker: not found" in complaint:
            hint = 'Install Docker on the node, or set runtime = "process" in the cluster file.'
        else:
            hint = "Start it: sudo systemctl start docker"
        return DockerError(f"cannot use Docker: {complaint}", node=self._node.name, hint=hint)

    def _api(self) -> docker.APIClient:
        from preheat.nodes.docker_client import client_on

        with self._starting:
            if self._client is None:
                self._client, self._node.docker_answered = client_on(self._dial, CHANNELS, _TIMEOUT), True
            return self._client

    def _dial(self) -> socket.socket:
        """A real socket, because the SDK reaches inside it to stream and to set timeouts."""
        closes = self._closes
        stream = self._node.open(DIAL)
        self._streams.add(stream)
        if closes != self._closes:
            stream.close()
        ours, theirs = socket.socketpair()
        theirs.settimeout(_TIMEOUT)
        threading.Thread(target=self._carry_requests, args=(ours, stream), daemon=True).start()
        threading.Thread(target=self._carry_replies, args=(ours, stream), daemon=True).start()
        return theirs

    def _carry_requests(self, ours: socket.socket, stream: Stream) -> None:
        with contextlib.suppress(OSError):
            while data := ours.recv(1 << 18):
                stream.send(data)
            stream.close()

    def _carry_replies(self, ours: socket.socket, stream: Stream) -> None:
        answered = False
        with contextlib.suppress(OSError):
            while data := stream.receive():
                answered = True
                ours.sendall(data)
        if not answered:
            self._complaint = stream.complaint()
        self._streams.discard(stream)
        stream.close()
        with ours, contextlib.suppress(OSError):
            ours.shutdown(socket.SHUT_RDWR)
