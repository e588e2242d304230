"""Another fleet's connections, used with secrets of one's own."""

from __future__ import annotations

from typing import TYPE_CHECKING

from preheat.errors import NodeUnreachable
from preheat.nodes.agent_link import AgentLink
from preheat.nodes.fleet import Fleet
from preheat.nodes.node import Node
from preheat.secrets import Secrets

if TYPE_CHECKING:
    from preheat.nodes.docker_link import DockerLink


class BorrowedFleet(Fleet):
    """It neither dials nor hangs up, so a node that the lender has lost fails at once."""

    def __init__(self, lender: Fleet, secrets: Secrets) -> None:
        self._lender = lender
        super().__init__(lender.cluster, secrets, lender._ref)

    def interrupt(self) -> None:
        """The connections are the lender's to end."""

    def _renew(self) -> None:
        self.stopping = self._lender.stopping
        self._nodes = {node.name: _BorrowedNode(node, self.secrets) for node in self._lender.nodes()}


class _BorrowedNode(Node):
    def __init__(self, lender: Node, secrets: Secrets) -> None:
        super().__init__(lender.settings, secrets, lender.stopping)
        self._lender, self.address = lender, lender.address

    @property
    def connected(self) -> bool:
        return self._lender.connected

    @property
    def docker(self) -> DockerLink:
        self._connect()
        return self._lender.docker

    def _connect(self) -> AgentLink:
        self.pause(0)
        link = self._lender._link
        if link is None or link.lost.is_set():
            raise self._lender._failure_to_dial or NodeUnreachable("it does not answer", node=self.name)
        return link
