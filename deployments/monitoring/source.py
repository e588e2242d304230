"""One cluster as Prometheus sees it, over connections that stay open between scrapes."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress

from preheat.deployments.monitoring.outcomes import Outcomes
from preheat.deployments.monitoring.points import points_of
from preheat.deployments.monitoring.series import Point
from preheat.errors import PreheatError
from preheat.nodes.fleet import Fleet, in_background
from preheat.server.stored import find_cluster, find_secrets
from preheat.spec.cluster import Cluster
from preheat.state.status.monitor import Monitor

# However many scrape, the nodes are asked no more often.
_FRESH_S = 1
# While a look takes longer than a scrape waits, the one before stands in for at most this long.
_STALE_S = 120
_SETTINGS_S = 60
_DOWN = [Point("cluster_up", {}, 0)]


class Source:
    """It asks the nodes only when it is scraped."""

    def __init__(
        self, cluster: Cluster, ref: str, credentials: str | None, say: Callable[[str], None]
    ) -> None:
        self.name = cluster.name
        self._cluster, self._ref, self._credentials, self._say = cluster, ref, credentials, say
        self._outcomes = Outcomes(since=time.time())
        self._lock = threading.Lock()
        self._fleet: Fleet | None = None
        self._monitor: Monitor | None = None
        self._looking: Future[None] | None = None
        self._points = _DOWN
        self._began = self._ended = self._settings_read = 0.0
        self._trouble: str | None = None

    def refresh(self) -> Future[None]:
        with self._lock:
            if not self._looking or (self._looking.done() and time.monotonic() - self._ended > _FRESH_S):
                self._began, self._looking = time.monotonic(), in_background(self._look)
            return self._looking

    def points(self) -> list[Point]:
        stuck = self._ended < self._began and time.monotonic() - self._began > _STALE_S
        found = _DOWN if stuck else self._points
        return [each._replace(labels={"cluster": self.name, **each.labels}) for each in found]

    def close(self) -> None:
        if self._fleet:
            self._fleet.interrupt()

    def _look(self) -> None:
        try:
            look = self._current_monitor().look()
            self._points = [*points_of(look.status, look.samples), *self._outcomes.points(look.surveyed)]
            self._trouble = None
        except Exception as error:
            # Whatever it was, the last figures must not be served as if they were new.
            self._points = _DOWN
            self._report(str(error) if isinstance(error, PreheatError) else repr(error))
        self._ended = time.monotonic()

    def _report(self, trouble: str) -> None:
        if trouble != self._trouble and not (self._fleet and self._fleet.stopping.is_set()):
            said = self._fleet.secrets.scrub(trouble) if self._fleet else trouble
            self._say(f"No metrics for {self.name}: {said}")
        self._trouble = trouble

    def _current_monitor(self) -> Monitor:
        """An edit to the cluster takes new connections. An edit to its credentials holds for the next one."""
        if self._monitor and time.monotonic() - self._settings_read < _SETTINGS_S:
            return self._monitor
        self._settings_read = time.monotonic()
        with suppress(PreheatError):
            self._cluster = find_cluster(self._ref)
        if self._fleet and self._monitor and self._fleet.cluster == self._cluster:
            with suppress(PreheatError):
                self._renew_secrets(self._fleet)
            return self._monitor
        fleet = Fleet(self._cluster, find_secrets(self._credentials, self._cluster), self._ref)
        self.close()
        self._fleet, self._monitor = fleet, Monitor(fleet)
        return self._monitor

    def _renew_secrets(self, fleet: Fleet) -> None:
        secrets = find_secrets(self._credentials, self._cluster)
        # With the Prefect server away no block is found, and the keys that are known are still needed.
        if secrets.blocks or not fleet.secrets.blocks:
            fleet.secrets = secrets
            for node in fleet.nodes():
                node.secrets = secrets
