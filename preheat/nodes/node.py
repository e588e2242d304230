"""One node: a connection that comes back when it drops, and calls to the agent over it."""

from __future__ import annotations

import importlib
import inspect
import posixpath
import queue
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import wait
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, TypeVar, cast

import tenacity

from preheat.agent.calls import Call
from preheat.errors import Interrupted, NodeUnreachable, PreheatError
from preheat.nodes.agent_link import AgentLink, Replies
from preheat.nodes.connection import Connection, Warmup
from preheat.nodes.local import LocalTransport
from preheat.nodes.transport import ConnectionLost, Stream, Transport
from preheat.secrets import Secrets
from preheat.spec.cluster import NodeSettings

if TYPE_CHECKING:
    from preheat.nodes.docker_link import DockerLink

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

# With the 26 s that it takes to notice silence, this stays inside the lease's two minutes.
RECONNECT_FOR = 75.0

_making_docker_link = threading.Lock()


class AgentError(PreheatError):
    """An operation failed on a node. `kind` is the operation's own word for it, or an errno name."""

    kind = "failed"


class Node:
    """Connects on first use. Safe to share between threads."""

    def __init__(self, settings: NodeSettings, secrets: Secrets, stopping: threading.Event) -> None:
        self.settings = settings
        self.name = settings.name
        self.address: str | None = None
        """The host that SSH dialled, once it has."""
        self.secrets = secrets
        self.stopping = stopping
        self.on_reconnect: Callable[[], None] | None = None
        self._connecting = threading.RLock()
        self._link: AgentLink | None = None
        self._connection: Connection | None = None
        self._dialled_ahead = False
        self._closes = 0
        self._docker: DockerLink | None = None
        self._failure_to_dial: NodeUnreachable | None = None
        self._redial_at = 0.0
        self.answered = False
        """Whether it has worked in this run and has not been given up on. Only such a node is waited for."""
        self.docker_answered = False

    @property
    def is_local(self) -> bool:
        return self.settings.host == "local"

    @property
    def connected(self) -> bool:
        return self._link is not None and not self._link.lost.is_set()

    @property
    def _about(self) -> dict[str, Any]:
        return (self._link or self.persist(self._connect)).about

    @property
    def home(self) -> str:
        return str(self._about["home"])

    @property
    def hostname(self) -> str:
        return str(self._about["hostname"])

    @property
    def boot_id(self) -> str:
        """It changes when the node reboots. Empty where the system has none."""
        return str(self._about["boot_id"])

    @property
    def uid(self) -> int:
        return int(self._about["uid"])

    @property
    def user(self) -> str:
        return str(self._about["user"])

    @property
    def data_dir(self) -> str:
        return self.path(self.settings.data_dir)

    def path(self, path: str) -> str:
        """An absolute path, with `~` as the SSH user's home on this node."""
        inside_home = path[2:] if path == "~" or path.startswith("~/") else path
        return posixpath.normpath(posixpath.join(self.home, inside_home))

    @property
    def docker(self) -> DockerLink:
        from preheat.nodes.docker_link import DockerLink

        with _making_docker_link:
            if self._docker is None:
                self._docker = DockerLink(self)
            return self._docker

    def remote(
        self,
        operation: Callable[Concatenate[Call, Arguments], Result],
        *,
        timeout: float | None = 120,
        on_event: Callable[[Any], None] | None = None,
        payload: bytes = b"",
        resend: bool = True,
    ) -> Callable[Arguments, Result]:
        """The agent's function, run on this node: `node.remote(files.read)(folder, "*.json")`.

        `timeout` limits the silence between its events, not the time that they or the payload take to
        travel. A new connection has a new agent, and the call is sent to it again. With `resend=False` a
        lost connection raises ConnectionLost.
        """
        name = f"{operation.__module__.removeprefix('preheat.agent.')}.{operation.__name__}"

        def once(arguments: Mapping[str, Any]) -> Result:
            link = self._connect() if resend else self.persist(self._connect)
            with link.request(name, arguments, payload) as replies:
                while "event" in (reply := self._next(replies, name, timeout)):
                    if on_event:
                        on_event(reply["event"])
            if "error" in reply:
                raise self._failure(reply["error"])
            return cast(Result, reply["result"])

        def run(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
            _, *named = inspect.signature(operation).bind(None, *args, **kwargs).arguments.items()
            return self.persist(lambda: once(dict(named))) if resend else once(dict(named))

        return run

    def call(self, operation: str, arguments: Mapping[str, Any] | None = None, **options: Any) -> Any:
        """`remote` by name, as `module.function`, for programs that were written before it."""
        module, _, name = operation.rpartition(".")
        function = getattr(importlib.import_module(f"preheat.agent.{module}"), name)
        return self.remote(function, **options)(**arguments or {})

    def open(self, argv: Sequence[str]) -> Stream:
        """Run a command on a channel of its own. sshd allows ten, and the agent and Docker use seven."""
        transport = self._connect().transport
        return (self._connection and self._connection.take_spare(argv)) or transport.open(argv)

    def dial_ahead(self, warmup: Warmup) -> None:
        """Begin to connect, and return. The first call takes that connection, or its failure, as its own."""
        if not self.is_local:
            # Here, so that the caller's next imports do not hold up the dial's.
            importlib.import_module("preheat.nodes.ssh")
        with self._connecting:
            if self._connection is None:
                self._connection, self._dialled_ahead = Connection(self.name, self._dial, warmup), True

    def persist(self, attempt: Callable[[], Result]) -> Result:
        """Try again through a lost connection. A node that never answered gets only one more try."""
        first_failure: list[float] = []
        closes = self._closes

        def pause(seconds: float) -> None:
            self.pause(seconds)
            self._check_open(closes)

        def enough(state: tenacity.RetryCallState) -> bool:
            if not first_failure:
                first_failure.append(time.monotonic())
            waited = time.monotonic() - first_failure[0]
            if self.answered:
                return waited > RECONNECT_FOR
            return state.attempt_number > 1 or (state.seconds_since_start or 0) > 2

        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(ConnectionLost),
            wait=tenacity.wait_exponential(multiplier=0.1, max=2),
            stop=enough,
            sleep=pause,
            reraise=True,
        )
        try:
            return retrying(attempt)
        except ConnectionLost:
            self.answered = False
            raise

    def pause(self, seconds: float) -> None:
        """Sleep, unless the run is asked to stop."""
        if self.stopping.wait(seconds):
            raise Interrupted("the run was interrupted")

    def close(self) -> None:
        """End the connection, even a half-made one. Only a call that begins later makes another."""
        self._closes += 1
        self._dialled_ahead = False
        # First, because closing a channel can wait on a link that is cut.
        if self._connection:
            self._connection.close()
        if self._docker:
            self._docker.close()

    def _check_open(self, closes: int) -> None:
        if closes != self._closes or self.stopping.is_set():
            raise Interrupted("the run was interrupted")

    def _connect(self) -> AgentLink:
        closes = self._closes
        with self._connecting:
            self._check_open(closes)
            if self._failure_to_dial and time.monotonic() < self._redial_at:
                raise self._failure_to_dial
            if self._link and not self._link.lost.is_set():
                return self._link
            again = self._link is not None
            try:
                self._link = self._new_link(closes)
            except NodeUnreachable as error:
                # The threads that queued behind this one would each wait out the same timeout.
                self._failure_to_dial, self._redial_at = error, time.monotonic() + 0.09
                raise
            self.answered = True
            if again and self.on_reconnect:
                self.on_reconnect()
            return self._link

    def _new_link(self, closes: int) -> AgentLink:
        # Stored before the checks, so that a close either finds it or is found by them.
        ahead, self._dialled_ahead = self._connection if self._dialled_ahead else None, False
        connection = self._connection = ahead or Connection(self.name, self._dial)
        try:
            while not wait([connection.link], 0.1).done:
                self._check_open(closes)
            self._check_open(closes)
            return connection.link.result()
        except BaseException:
            connection.close()
            raise

    def _dial(self) -> Transport:
        if self.is_local:
            return LocalTransport(self.name)
        from preheat.nodes.ssh import OpenSshTransport, SshTransport
        from preheat.nodes.ssh.route import route_to

        ssh = self.settings.ssh
        route = route_to(
            self.settings.host,
            user=ssh.user,
            port=ssh.port,
            key_file=ssh.key_file,
            known_hosts=ssh.known_hosts,
        )
        self.address = route[-1].host
        client = OpenSshTransport if ssh.client == "openssh" else SshTransport
        return client(self.name, route, self.secrets)

    def _next(self, replies: Replies, operation: str, timeout: float | None) -> dict[str, Any]:
        began = time.monotonic()
        while timeout is None or time.monotonic() - began < timeout:
            self.pause(0)
            try:
                reply = replies.get(timeout=0.2)
            except queue.Empty:
                began = max(began, replies.moved_at())
                continue
            if reply is None:
                raise ConnectionLost(
                    "the connection was lost", node=self.name, hint="Check the node and its network."
                )
            return reply
        raise NodeUnreachable(
            f"{operation} gave no answer in {timeout:.0f} s",
            node=self.name,
            hint="Look on the node for a hung filesystem or a full memory.",
        )

    def _failure(self, error: Mapping[str, Any]) -> AgentError:
        failure = AgentError(
            self.secrets.scrub(error["message"]), node=self.name, hint=error.get("hint"), log=error.get("log")
        )
        failure.kind = error["kind"]
        return failure
