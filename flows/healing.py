"""What a round of supervision does for each replica. It calls the other flows, and is none itself."""

import dataclasses
import functools
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from prefect import State, get_run_logger

from preheat.errors import PreheatError
from preheat.rollout.outcome import RunFailed
from preheat.rollout.routing import try_to_steer
from preheat.tasks.outages import backing_off, end_crash_loop, healed, unhealed
from preheat.tasks.reporting.summary import Account, sentences
from preheat.tasks.rounds import Round
from preheat.tasks.run import Run
from preheat.tasks.warning import warn
from preheat.upkeep.alerts import NodesDown, node_alert, outage_of
from preheat.upkeep.backoff import Backoff
from preheat.upkeep.supervision import Check, Verdict, check_service, traffic_after, why_not_fall_back

_SETTLED = (Verdict.HEALTHY, Verdict.BUSY, Verdict.STOPPED)


@dataclass(frozen=True)
class Healer:
    """The other flows are imported late, as most rounds find nothing to do."""

    run: Run
    this: Round
    cluster: str
    credentials: str | None
    heal: bool
    recipe: str | None
    nodes: list[str] | None
    overrides: Mapping[str, Any] = field(default_factory=dict)
    """More arguments for a first deploy."""
    _serving: list[Check] = field(default_factory=list, init=False)

    def tend_all(self) -> State[str]:
        """One replica's trouble keeps no other from being healed. The round ends as the worst did."""
        try:
            first = self._after_searches(check_service(self.run.fleet, self.this.service, self.nodes))
        except PreheatError as error:
            return self.this.badly("Unchecked", error, "unreachable")
        self._take_in(first)
        steps: list[Callable[[], State[str] | None]] = [lambda: self._tend(first)]
        if first.condition is not Verdict.LOCKED:
            steps += [functools.partial(self._tend_replica, name) for name in first.in_step]
            steps += [self._bring_into_step] if first.out_of_step else []
        endings, failures = [], []
        for step in steps:
            try:
                endings.append(step())
            except RunFailed as failure:
                failures.append(failure)
            except PreheatError as error:
                endings.append(self.this.badly("Unchecked", error, "unreachable"))
        warnings = warn(self.this, first, self._serving) if self._serving else []
        if failures:
            raise failures[0]
        worst = max(filter(None, endings), key=lambda ending: (ending.is_failed(), ending.name == "Healed"))
        if not worst.is_failed() and first.condition is not Verdict.LOCKED:
            self.this.mended("down", "key", "record", "check")
        worst.message = "; warning: ".join([str(worst.message), *warnings])
        if worst.name in (Verdict.HEALTHY.value, Verdict.BUSY.value) and self._serving:
            serving = self.run.outcome_of("unchanged", self._serving[0].state.current)
            worst.message = sentences(worst.message, Account(serving).effect)
        return worst

    def _take_in(self, first: Check) -> None:
        self.this.saw(first.surveyed)
        if first.condition is Verdict.STOPPED:
            self.this.mended("slow")
        # So far, only a gateway that had to be started has given a warning.
        if self.heal and not self.run.warnings:
            self.this.faults.close(lambda fault: fault.kind == "gateway")
        if self.heal and first.unfinished:
            from preheat.tasks.removing import finish_removals

            finish_removals(self.run, first.unfinished)

    def _after_searches(self, found: Check) -> Check:
        if not (self.heal and found.abandoned):
            return found
        from preheat.tasks.restoring import clear_search

        for search in found.abandoned:
            clear_search(self.run, search, self.this.service)
        return check_service(self.run.fleet, self.this.service, self.nodes)

    def _tend_replica(self, name: str) -> State[str]:
        found = check_service(self.run.fleet, name, None)
        return self._tend(dataclasses.replace(found, reason=f"replica {name}: {found.reason}"))

    def _tend(self, found: Check) -> State[str]:
        this = self.this
        if self.heal:
            try_to_steer(this.fleet, found.state, traffic_after(found), self.run.reporter("route"))
        if self.heal and found.untidy and found.condition in _SETTLED:
            found = self._tidy(found)
        if found.condition in _SETTLED:
            end_crash_loop(this, found)
        if found.condition in (Verdict.HEALTHY, Verdict.BUSY) and found.state.current:
            self._serving.append(found)
        match found.condition:
            case Verdict.HEALTHY:
                Backoff.forgive(found.nodes, found.state.service, time.time())
                return this.well(found.condition.value, found.reason)
            case Verdict.BUSY | Verdict.STOPPED | Verdict.LOCKED:
                return this.well(found.condition.value, found.reason)
            case Verdict.UNREACHABLE:
                return this.badly(found.condition.value, NodesDown(found.silent, found.reason), "unreachable")
            case Verdict.ABSENT if self.recipe:
                return self._with_backoff(found, found.state.service, self._deploy)
            case Verdict.DOWN | Verdict.INTERRUPTED if self.heal:
                return self._with_backoff(found, found.state.service, self._heal)
        return unhealed(self.this, found.condition, found)

    def _with_backoff(self, found: Check, name: str, remedy: Callable[[Check], State[str]]) -> State[str]:
        this, current, outage = self.this, found.state.current, outage_of(self.this.service, found.state)
        this.tell([node_alert(error) for error in found.silent])
        backoff = Backoff.read(found.nodes, name).about(current.id if current else None)
        if wait := backoff.seconds_left(time.time()):
            return backing_off(this, found, backoff.attempts, wait)
        # Before, so that an attempt that is killed counts; and after, so that the wait starts from its end.
        backoff.attempted(time.time()).write(found.nodes, name)
        try:
            with this.attempting(outage, found.reason):
                return remedy(found)
        finally:
            backoff.attempted(time.time()).write(found.nodes, name)

    def _deploy(self, _: Check) -> State[str]:
        from preheat.flows.deploy import deploy

        deploy(
            str(self.recipe),
            self.cluster,
            self.this.service,
            self.nodes,
            credentials=self.credentials,
            **self.overrides,
        )
        return self.this.well("Deployed", "it had never been deployed")

    def _tidy(self, found: Check) -> Check:
        from preheat.tasks.switch import tidy

        try:
            done = tidy(self.run, self.this.service, found.state.service)
        except PreheatError as error:
            done = f"ranks that were left behind wait for the next round: {error}"
        reason = "it was stopped on purpose" if found.condition is Verdict.STOPPED else found.reason
        return dataclasses.replace(found, reason=f"{reason}; {done}")

    def _bring_into_step(self) -> State[str] | None:
        """A run ended between two replicas. It looks again, as this round may have changed the first."""
        first = check_service(self.run.fleet, self.this.service, None)
        if not (first.out_of_step and first.condition in _SETTLED):
            return None
        reason = f"{', '.join(first.out_of_step)} did not run what the first replica does"
        found = dataclasses.replace(first, reason=reason)
        if not self.heal:
            return unhealed(self.this, Verdict.INTERRUPTED, found)
        return self._with_backoff(found, first.out_of_step[0], self._settle)

    def _settle(self, found: Check) -> State[str]:
        from preheat.flows.start import start

        if found.condition is Verdict.STOPPED:
            return self._stop(found)
        start(self.this.service, self.cluster, credentials=self.credentials, seen=found.state.seq)
        return healed(self.this, found, f"{found.reason}; all are in step again")

    def _stop(self, found: Check) -> State[str]:
        from preheat.flows.stop import stop

        stop(self.this.service, self.cluster, self.credentials)
        return self.this.well(Verdict.STOPPED.value, f"{found.reason}, and was undone")

    def _heal(self, found: Check) -> State[str]:
        from preheat.flows.start import start

        if found.stays_stopped:
            return self._stop(found)
        state = found.state
        relaunch = found.condition is Verdict.DOWN and not state.pending
        # A switch that is finished or undone decides what the other replicas should run.
        alone = None if state.service == self.this.service and state.pending else state.service
        try:
            start(
                self.this.service,
                self.cluster,
                relaunch,
                False,
                self.credentials,
                state.seq,
                found.outage,
                alone,
            )
        except RunFailed as failure:
            return self._fall_back(found, failure)
        return healed(self.this, found, f"{found.reason}; it serves again")

    def _fall_back(self, found: Check, failure: RunFailed) -> State[str]:
        """The previous release is better than none, if the current one is still what cannot be started."""
        from preheat.flows.rollback import rollback

        fleet, service, failed = self.run.fleet, self.this.service, found.state.current
        if found.state.service != service:
            raise failure
        now = check_service(fleet, service, None)
        is_down = now.condition is Verdict.DOWN or (
            now.condition is Verdict.INTERRUPTED and not now.stays_stopped
        )
        if not (failed and now.state.serving and now.state.serving.id == failed.id and is_down):
            raise failure
        if any(check_service(fleet, name, None).condition in _SETTLED for name in now.in_step):
            raise failure
        error = failure.outcome.restore_error or failure.outcome.error
        because = f"release {failed.id} could not be started again: {error}"
        if reason := why_not_fall_back(now.state):
            if now.state.previous:
                get_run_logger().warning("Not falling back: %s", reason)
            raise failure
        outcome = rollback(
            service, self.cluster, credentials=self.credentials, seen=now.state.seq, because=because
        )
        said = f"fell back to the previous release, {outcome.release}, which serves"
        return healed(self.this, found, f"{found.reason}; {because}; {said}", is_news=True)
