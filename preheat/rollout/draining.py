"""Letting a release finish the requests that it has, before its ranks are stopped."""

from __future__ import annotations

import time

from preheat.errors import Interrupted, LeaseLost, PreheatError
from preheat.gateway.steering import Backend, Steering
from preheat.progress import Progress, Report, human_seconds, requests_in_words
from preheat.ranks.teardown import await_free_gpus, drain, retire
from preheat.state.hold import Hold
from preheat.state.records import Release
from preheat.state.replicas import replicas_of


class Draining:
    """The gateway must have ceased to send it requests. Its limits count from when this is made."""

    def __init__(self, hold: Hold, release: Release) -> None:
        self._hold, self._release = hold, release
        self._began = time.monotonic()

    def wait(self, report: Report) -> None:
        """The engine is asked last, for clients that reach it directly."""
        if self.wait_for_the_gateway(report):
            drain(self._hold, self._release.plan, report)

    def wait_for_the_gateway(self, report: Report) -> bool:
        """False if requests are left. It waits longer while other ranks serve, as nobody waits on it then."""
        release, api = self._release, self._release.plan.api
        while True:
            backends = self._backends()
            own = [each for each in backends if each.url in (api.url, api.endpoint)]
            if not (count := sum(each.in_flight for each in own if each.replica == release.plan.service)):
                return True
            covered = any(each.routed and each.up for each in backends)
            limit = max(release.plan.boot.drain_timeout, release.recipe.recipe.rollout.linger * covered)
            if time.monotonic() - self._began >= limit:
                said = f"stopping with {requests_in_words(count)} still in flight"
                report(Progress(f"{said} after {human_seconds(limit)}", warning=True))
                return False
            report(Progress(f"draining {requests_in_words(count)}"))
            self._hold.fleet.node(str(self._hold.fleet.cluster.gateway_node)).pause(0.2)

    def _backends(self) -> list[Backend]:
        """Of all of its service's replicas. A gateway that cannot be asked has no requests to wait for."""
        if not self._hold.fleet.cluster.gateway:
            return []
        names = replicas_of(self._hold.surveyed, self._release.replica_of or self._release.plan.service)
        try:
            return [each for each in Steering(self._hold.fleet).backends() if each.replica in names]
        except (Interrupted, LeaseLost):
            raise
        except PreheatError:
            return []


def see_out(hold: Hold, outgoing: Release, report: Report) -> None:
    """Drain and remove the release that another has booted beside."""
    plan = outgoing.plan
    if units := [unit for unit in hold.units([plan.service]) if unit.is_of(plan)]:
        Draining(hold, outgoing).wait(report)
        report(Progress("stopping the old ranks"))
        retire(hold, units, plan.boot.stop_timeout, report)
        await_free_gpus(hold, plan, report)
