"""One cluster's watchdog: its connections, and the duties that share them."""

from __future__ import annotations

import contextlib
import functools
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future

from preheat.deployments.services import Listed
from preheat.deployments.watchdog.checks import check_digest, check_health
from preheat.deployments.watchdog.duty import Duty
from preheat.errors import InputError, PreheatError
from preheat.nodes.borrowed import BorrowedFleet
from preheat.nodes.fleet import Fleet, in_background
from preheat.secrets import SSH_KEY, Secrets
from preheat.server.api import Server, ServerUnreachable
from preheat.server.stored import UnreadableBlock, find_cluster, find_secrets
from preheat.spec.cluster import Cluster
from preheat.state.standing import StandingSurvey
from preheat.state.survey import Survey
from preheat.tasks.reporting.overview import keep_overview_fresh
from preheat.upkeep.triage import Concerns, Glance, glance_at

_TICK_S = 0.25
_AFTER_AN_ERROR_S = 2.0
_MINUTE_S = 60.0


class Watchdog:
    def __init__(
        self,
        server: Server,
        services: Sequence[Listed],
        zone: str,
        takes_runs: Callable[[], bool],
        say: Callable[[str], None],
    ) -> None:
        """The `services` are of one cluster. Nothing is checked unless `serve` `takes_runs`."""
        self._server, self._services, self._zone = server, services, zone
        self._takes_runs, self._say = takes_runs, say
        self._ref = services[0].cluster_ref
        supervised = sorted((each for each in services if each.check_s), key=lambda each: each.check_s)
        self._supervision = [(each, self._duty("supervise", each, each.check_s)) for each in supervised]
        watched = [each for each in services if each.entry.watch]
        self._watches = [(each, self._duty("watch", each, each.entry.watch)) for each in watched]
        self._refresh_s = min([_MINUTE_S, *(each.check_s for each in supervised)])
        self._standing: StandingSurvey | None = None
        self._unreadable: str | None = None
        self._settings_due = self._overview_due = 0.0
        self._overview: Future[None] | None = None
        self._glanced_at: Survey | None = None
        self._glances: dict[str, Glance] = {}
        self._told: set[type[Exception]] = set()
        self._pause_s = 0.0
        self._closed = threading.Event()

    def start(self) -> None:
        if self._supervision or self._watches:
            threading.Thread(target=self._watch, name=f"watchdog {self._ref}", daemon=True).start()

    def close(self) -> None:
        self._closed.set()
        if self._standing:
            self._standing.fleet.interrupt()

    def _duty(self, flow: str, listed: Listed, period_s: float) -> Duty:
        # Spread out, so that the checks of many services do not all come at once.
        share = (self._services.index(listed) + 1) / len(self._services)
        first_wait_s = min(period_s, _MINUTE_S) if flow == "supervise" else period_s
        return Duty(self._server, f"{flow}/{listed.label}", period_s, first_wait_s, share * period_s)

    def _watch(self) -> None:
        while not self._closed.wait(self._pause_s):
            self._pause_s = _TICK_S
            with self._surviving():
                if self._takes_runs():
                    self._tick()

    @contextlib.contextmanager
    def _surviving(self) -> Iterator[None]:
        """One duty's error ends neither the thread nor the others' turn."""
        try:
            yield
        except Exception as error:
            self._pause_s, kind = _AFTER_AN_ERROR_S, type(error)
            # `serve` tells of its server's outages.
            if not (issubclass(kind, ServerUnreachable) or kind in self._told or self._closed.is_set()):
                self._told.add(kind)
                said = str(error) if isinstance(error, PreheatError) else repr(error)
                said = self._standing.fleet.secrets.scrub(said) if self._standing else said
                with contextlib.suppress(OSError):
                    self._say(f"Watching {self._services[0].cluster.name} failed, and goes on: {said}")

    def _tick(self) -> None:
        if time.monotonic() >= self._settings_due:
            with self._surviving():
                self._read_settings()
        if self._unreadable:
            trouble = {self._unreadable: None}
            for _, duty in self._supervision or self._watches:
                duty.tick(Glance(), lambda: trouble, {})
        elif self._standing and (surveyed := self._standing.latest()):
            self._tend_all(self._standing.fleet, surveyed)

    def _tend_all(self, fleet: Fleet, surveyed: Survey) -> None:
        if surveyed is not self._glanced_at:
            healed = (each for each, _ in self._supervision if each.entry.supervise)
            self._glances = {each.service: glance_at(surveyed, each.service) for each in healed}
            self._glanced_at = surveyed
        free = (each for each, duty in self._supervision if each.entry.supervise and duty.is_free)
        first = next(free, None)
        hint = {"silent": surveyed.unread} if surveyed.unread else {}
        for listed, duty in self._supervision:
            check = functools.partial(self._check_health, fleet, surveyed, listed, listed is first)
            with self._surviving():
                duty.tick(self._glances.get(listed.service, Glance()), check, hint)
        for listed, duty in self._watches:
            with self._surviving():
                duty.tick(Glance(), functools.partial(self._check_digest, fleet, surveyed, listed), {})
        self._keep_overview(fleet)

    def _check_health(self, fleet: Fleet, surveyed: Survey, listed: Listed, with_gateway: bool) -> Concerns:
        return check_health(self._lent(fleet, listed), surveyed, listed, with_gateway=with_gateway)

    def _check_digest(self, fleet: Fleet, surveyed: Survey, listed: Listed) -> Concerns | None:
        return check_digest(self._lent(fleet, listed), surveyed, listed, self._zone)

    def _lent(self, fleet: Fleet, listed: Listed) -> Fleet:
        """With the service's credentials as they are now, as a run would have them."""
        return BorrowedFleet(fleet, find_secrets(listed.entry.credentials, fleet.cluster, self._server))

    def _keep_overview(self, fleet: Fleet) -> None:
        now, is_renewing = time.monotonic(), self._overview and not self._overview.done()
        if now < self._overview_due or is_renewing or all(duty.is_paused for _, duty in self._supervision):
            return
        self._overview_due, listed = now + _MINUTE_S, self._supervision[0][0]
        self._overview = in_background(lambda: keep_overview_fresh(self._server, self._lent(fleet, listed)))

    def _read_settings(self) -> None:
        """An edit to the cluster takes new connections. An edit to a login holds for the next one."""
        try:
            cluster, self._unreadable = find_cluster(self._ref, self._server), None
        except InputError as error:
            saved_at = error.saved_at if isinstance(error, UnreadableBlock) else ""
            self._unreadable = f"the cluster cannot be read: {error} {saved_at}"
        else:
            self._connect(cluster, self._login(cluster))
        self._settings_due = time.monotonic() + self._refresh_s

    def _connect(self, cluster: Cluster, secrets: Secrets) -> None:
        before = self._standing
        if before and before.fleet.cluster == cluster:
            before.fleet.secrets = secrets
            for node in before.fleet.nodes():
                node.secrets = secrets
            return
        self._standing = StandingSurvey(Fleet(cluster, secrets, self._ref), self._refresh_s)
        if before:
            in_background(before.fleet.interrupt)

    def _login(self, cluster: Cluster) -> Secrets:
        """The first of the services' credentials that hold an SSH key."""
        for name in dict.fromkeys(each.entry.credentials for each in self._services):
            try:
                secrets = find_secrets(name, cluster, self._server)
            except InputError:
                continue
            if secrets.get(SSH_KEY):
                return secrets
        return find_secrets(None, cluster, self._server)
