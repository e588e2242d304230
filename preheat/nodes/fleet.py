"""A cluster's nodes for the length of one run."""

from __future__ import annotations

import copy
import shlex
import threading
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future
from typing import Self, TypeVar

from preheat.errors import PreheatError
from preheat.nodes.connection import Warmup
from preheat.nodes.docker_link import DIAL
from preheat.nodes.node import Node
from preheat.secrets import Secrets
from preheat.spec.cluster import Cluster

Item = TypeVar("Item")
Result = TypeVar("Result")


class Fleet:
    """Opens each connection on first use, and closes them all at the end of a `with` block."""

    def __init__(self, cluster: Cluster, secrets: Secrets | None = None, ref: str | None = None) -> None:
        """`ref` is what the operator called the cluster: a file, a block, a saved name or `local`."""
        self.cluster = cluster
        self._ref = ref
        self.secrets = secrets or Secrets()
        self._renew()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.interrupt()

    def node(self, name: str) -> Node:
        self.cluster.node(name)
        return self._nodes[name]

    def nodes(self, names: Iterable[str] | None = None) -> list[Node]:
        return list(self._nodes.values()) if names is None else [self.node(name) for name in names]

    def dial_ahead(self, modules: Sequence[str] = ()) -> None:
        """Have every node start its agent, with these `modules`, and a channel to Docker. Do not wait."""
        in_docker = self.cluster.runtime == "docker"
        warmup = Warmup(modules, DIAL) if in_docker else Warmup([*modules, "processes"])
        for node in self.nodes():
            node.dial_ahead(warmup)

    def command(self, *words: str) -> str:
        """A `preheat` command about this cluster, for the reader of a hint to paste."""
        return shlex.join(["preheat", *words, *(("--cluster", self._ref) if self._ref else ())])

    def interrupt(self) -> None:
        """Close every connection. Each call in flight, and each later one, raises Interrupted."""
        self.stopping.set()
        together(self._nodes.values(), Node.close)

    def restart(self) -> None:
        """Go on with new connections. A thread that still holds an old Node can change nothing."""
        self.interrupt()
        before = self._nodes
        self._renew()
        for name, node in self._nodes.items():
            node.answered, node.docker_answered = before[name].answered, before[name].docker_answered

    def until_restart(self) -> Fleet:
        """The same connections, and no later ones: work that outlives a restart can change nothing."""
        return copy.copy(self)

    def _renew(self) -> None:
        self.stopping = threading.Event()
        self._nodes = {
            name: Node(self.cluster.node(name), self.secrets, self.stopping)
            for name in self.cluster.node_names
        }


def in_background(work: Callable[[], Result]) -> Future[Result]:
    """Unlike a pool's thread, this one cannot keep the process from exiting."""
    future: Future[Result] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def attempts(items: Iterable[Item], work: Callable[[Item], Result]) -> list[Result | PreheatError]:
    """Work on every item at once. Gives each one's result, or the error that it raised."""

    def attempt(item: Item) -> Callable[[], Result | PreheatError]:
        def run() -> Result | PreheatError:
            try:
                return work(item)
            except PreheatError as error:
                return error

        return run

    return [future.result() for future in [in_background(attempt(item)) for item in items]]


def together(items: Iterable[Item], work: Callable[[Item], Result]) -> list[Result]:
    """Work on every item at once, wait for all, and raise the first error."""
    results = []
    for outcome in attempts(items, work):
        if isinstance(outcome, PreheatError):
            raise outcome
        results.append(outcome)
    return results
