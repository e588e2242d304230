"""One connection to a node, from its dial to its end."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass

from preheat.nodes.agent_link import AgentLink
from preheat.nodes.transport import ConnectionLost, Stream, Transport


@dataclass(frozen=True)
class Warmup:
    """What a connection gets ready before it is asked. Nothing on the node is read or changed by it."""

    modules: Sequence[str] = ()
    """The agent's, such as `store.records`."""
    command: Sequence[str] = ()
    """One that waits for its input."""


class Connection:
    """It is made in the background, because a dial cannot be interrupted and nothing should wait one out."""

    def __init__(self, name: str, dial: Callable[[], Transport], warmup: Warmup | None = None) -> None:
        self.link: Future[AgentLink] = Future()
        self._warmup = warmup or Warmup()
        self._spare: Future[Stream] = Future()
        self._is_spare_taken = False
        self._changing = threading.Lock()
        self._closed = False
        self._made: Transport | AgentLink | None = None
        threading.Thread(target=self._make, args=(name, dial), daemon=True).start()

    def take_spare(self, argv: Sequence[str]) -> Stream | None:
        """The first to ask for the warmup's command gets the one that is running."""
        with self._changing:
            takes = list(argv) == list(self._warmup.command) and not self._is_spare_taken
            self._is_spare_taken |= takes
        return self._spare.result() if takes else None

    def close(self) -> None:
        """End what has been made so far. Whatever comes later is ended as it comes."""
        with self._changing:
            self._closed = True
        if self._made:
            self._made.close()

    def _make(self, name: str, dial: Callable[[], Transport]) -> None:
        try:
            transport = dial()
            self._keep(name, transport)
            link = AgentLink(name, transport)
            self._keep(name, link)
        except BaseException as error:
            self.link.set_exception(error)
            self._spare.set_exception(error)
            self.close()
        else:
            self.link.set_result(link)
            self._warm_up(link)

    def _warm_up(self, link: AgentLink) -> None:
        if self._warmup.modules:
            link.import_ahead(self._warmup.modules)
        if self._warmup.command:
            try:
                self._spare.set_result(link.transport.open(self._warmup.command))
            except BaseException as error:
                self._spare.set_exception(error)

    def _keep(self, name: str, made: Transport | AgentLink) -> None:
        with self._changing:
            self._made = made
            if self._closed:
                raise ConnectionLost("the connection was closed", node=name)
