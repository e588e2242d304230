"""A survey that keeps itself current, over connections that stay open."""

from __future__ import annotations

import threading
from concurrent.futures import Future, wait
from typing import Any

from preheat.agent.store import changes
from preheat.errors import NodeUnreachable, PreheatError
from preheat.nodes.fleet import Fleet
from preheat.nodes.node import Node
from preheat.state.lease import lease_path
from preheat.state.node_view import NodeView, Query
from preheat.state.survey import Survey

# After this long, the survey says that a node is late. It is not asked again until it has answered.
_PATIENCE_S = 20.0
_FIRST_PAUSE_S = 1.0
_LONGEST_PAUSE_S = 15.0


class StandingSurvey:
    """Each node has a thread, which reads it when it tells of a change and at least every `refresh_s`.

    The threads end when the fleet is interrupted.
    """

    def __init__(self, fleet: Fleet, refresh_s: float) -> None:
        self.fleet, self._refresh_s = fleet, refresh_s
        self._lock = threading.Lock()
        self._views: dict[str, NodeView] = {}
        self._survey: Survey | None = None
        for node in fleet.nodes():
            threading.Thread(target=self._follow, args=(node,), name=f"node {node.name}", daemon=True).start()

    def latest(self) -> Survey | None:
        """It waits for no node. None until each has been heard from, and the same one until the next is."""
        names = self.fleet.cluster.node_names
        with self._lock:
            if self._survey is None and len(self._views) == len(names):
                self._survey = Survey.of(names, {name: self._views[name] for name in names})
            return self._survey

    def _follow(self, node: Node) -> None:
        pause = 0.0
        while not self.fleet.stopping.wait(pause):
            try:
                is_well = self._read_and_wait(node)
            except Exception as error:
                known = error if isinstance(error, PreheatError) else None
                self._note(node, NodeView(error=known or NodeUnreachable(repr(error), node=node.name)))
                is_well = False
            pause = 0 if is_well else min(max(2 * pause, _FIRST_PAUSE_S), _LONGEST_PAUSE_S)

    def _read_and_wait(self, node: Node) -> bool:
        # Taken first, so that what changes during the reading ends the wait.
        stamp = self._stamp(node) if node.connected else ""
        view = self._read(node)
        if view.error:
            return False
        # A container's process may be out of the agent's sight. Then its wait is short, and Docker is polled.
        pids = [unit.pid for unit in view.units if unit.running and unit.pid]
        try:
            changed = node.remote(changes.wait, timeout=self._refresh_s + _PATIENCE_S, resend=False)
            changed(node.data_dir, lease_path(node), stamp, pids, self._refresh_s)
        except PreheatError:
            # Only the next reading can say that the node is lost, as it may be dialled again at once.
            return False
        return True

    def _stamp(self, node: Node) -> str:
        try:
            stamp = node.remote(changes.stamp, timeout=_PATIENCE_S, resend=False)
            return stamp(node.data_dir, lease_path(node))
        except PreheatError:
            return ""

    def _read(self, node: Node) -> NodeView:
        # A run waits over a minute for a node that has answered before.
        node.answered = node.docker_answered = False
        query = Query(node, self.fleet.cluster)
        halves: list[Future[Any]] = [query.records, query.ranks]
        if wait(halves, _PATIENCE_S).not_done:
            self._note(node, query.view())
            wait(halves)
        self._note(node, view := query.view())
        return view

    def _note(self, node: Node, view: NodeView) -> None:
        with self._lock:
            self._views[node.name], self._survey = view, None
