"""One connection to a node, from its dial to its end."""

from __future__ import annotations

import threading
from collections.abc import Callable
from concurrent.futures import Future

from preheat.nodes.agent_link import AgentLink
from preheat.nodes.transport import ConnectionLost, Transport


class Connection:
    """It is made in the background, because a dial cannot be interrupted and nothing should wait one out."""

    def __init__(self, name: str, dial: Callable[[], Transport]) -> None:
        self.link: Future[AgentLink] = Future()
        self._changing = threading.Lock()
        self._closed = False
        self._made: Transport | AgentLink | None = None
        threading.Thread(target=self._make, args=(name, dial), daemon=True).start()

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
            self.close()
        else:
            self.link.set_result(link)

    def _keep(self, name: str, made: Transport | AgentLink) -> None:
        with self._changing:
            self._made = made
            if self._closed:
                raise ConnectionLost("the connection was closed", node=name)
