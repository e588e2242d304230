"""The one owner of a service's record. Every change of what serves is a switch, and is journalled first."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Mapping, Sequence
from typing import Any

from preheat.errors import LeaseLost, PreheatError
from preheat.nodes.fleet import attempts, together
from preheat.planning.pins import ModelPin
from preheat.planning.plan import Plan
from preheat.progress import Progress, Report
from preheat.ranks.takeover import start_container, stop_container
from preheat.ranks.teardown import await_free_gpus, retire
from preheat.rollout import journal, recovery
from preheat.rollout.attempts import BootAttempts
from preheat.rollout.change import Change, cautions, stamped
from preheat.rollout.draining import Draining, see_out
from preheat.rollout.recovery import Step
from preheat.rollout.routing import Traffic, hold_requests, paused, route, route_ungated, steer
from preheat.rollout.undo import start_ungated
from preheat.spec.loading import LoadedRecipe
from preheat.state import ledger
from preheat.state.api_key import KEY_CHANGES, drop_kept_key, keep_key, key_change
from preheat.state.condition import assess, judge
from preheat.state.hold import Hold
from preheat.state.records import Event, Journal, Outage, Rejection, Release, ServiceState
from preheat.state.replicas import replicas_of
from preheat.state.serving import Effort, is_serving
from preheat.supply import jit_cache

ENDINGS = {"deploy": "deployed", "rollback": "rolled_back", "start": "started"}


class Switch:
    def __init__(self, hold: Hold) -> None:
        self.hold = hold
        self._change: Change | None = None
        self._begun = False
        self._turned_back = False
        self._rejected: dict[str, Rejection] = {}
        self._outage: Outage | None = None
        self._outage_observed = True

    @property
    def state(self) -> ServiceState:
        return self.hold.state()

    @property
    def begun(self) -> bool:
        """Whether this run has stopped ranks of its service, or taken charge of an earlier run's."""
        return self._begun

    # Before: what serves, and what an interrupted run left.

    def step_for(self, wanted: Plan | None) -> Step:
        state, units = self.state, self.hold.surveyed.units
        # Clients reach ranks that have not been gated only where they took the old ones' address.
        exposed = state.pending if wanted and not (state.beside or self.hold.fleet.cluster.gateway) else None
        answering = bool(exposed and recovery.is_up(state, units) and self.answers(exposed))
        return recovery.next_step(state, units, wanted, answering)

    def to_undo(self, wanted: Plan | None) -> list[str]:
        """The services on these nodes whose interrupted switches stand in this run's way."""
        own = [self.hold.service] if self.step_for(wanted) is Step.UNDO else []
        return own + [name for name in self.hold.neighbours()[1:] if self.hold.state(name).pending]

    def undo_interrupted(self, service: str, report: Report) -> None:
        """The old ranks are started and not waited for, so they boot while this run does its slow work."""
        action = self._journal(service).action
        report(Progress(f"undoing an interrupted {action} of {service}", warning=True))
        route_ungated(self.hold, self._turn_back(service, report), report)
        if service not in self.hold.state(service).to_restore:
            self._close(service, "failed", f"the {action} was interrupted, and was undone")
        self.hold.look_again()

    @property
    def restoring(self) -> Release | None:
        """The recorded release, if an undo has started it again and no gate has passed it since."""
        undoing = self.state.journal and (self.state.journal.undoing or self._turned_back)
        return self.state.serving if undoing else None

    def answers(self, release: Release) -> bool:
        """Whether it is up already. A rank that is still booting refuses the connection at once."""
        return (
            self.hold.surveyed.runs(release)
            and is_serving(self.hold.fleet, release.plan, Effort.ONCE).serving
        )

    def check(self, report: Report) -> bool:
        """Whether the recorded release works. One that is only busy does."""
        found = assess(self.hold.fleet, self.hold.surveyed, self.hold.service, Effort.PATIENT)
        self.note_outage(found.outage)
        works = found.liveness is not None and found.liveness.serving
        odd = found.liveness is not None and (found.liveness.busy or not works)
        report(Progress(found.reason or found.condition, warning=odd))
        return works

    @property
    def found_broken(self) -> bool:
        return self._outage is not None

    def note_outage(self, outage: Outage | None) -> None:
        """The recorded release was found broken. It is not drained, and its downtime counts from then."""
        self._outage = self._outage or outage

    def retune(
        self, plan: Plan, recipe: LoadedRecipe, models: Sequence[ModelPin] = (), release_id: str | None = None
    ) -> Release:
        """Keep the settings that relaunch nothing, such as deadlines, with the release that serves."""
        current = recovery.current_release(self.state)
        plan = plan.with_key_hash(current.plan.api.key_hash or plan.api.key_hash)
        # An older release has no pins for the tokenizers and adapters that this plan names by path.
        pins = current.pins.model_copy(update={"models": tuple(models) or current.pins.models})
        settings = {"plan": plan, "recipe": recipe, "pins": pins, "id": release_id or current.id}
        release = stamped(current.model_copy(update=settings), self.hold)
        state, stored = journal.retuned(self.state, release), self.hold.surveyed.copies_of(self.hold.service)
        text = state.model_dump_json()
        if not all(any(copy.model_dump_json() == text for copy in copies) for copies in stored.values()):
            self.hold.save(state, essential=(plan, recipe) != (current.plan, current.recipe))
            steer(self.hold.fleet, self.state, Traffic.SERVE)
        return release

    def reject(self, digests: Mapping[str, Rejection]) -> None:
        """The reason that the record has for a digest already is the better one."""
        if digests.keys() - self.state.rejected.keys():
            self.hold.save(self.state.changed(rejected={**digests, **self.state.rejected}), essential=False)

    # The way there.

    def begin(self, change: Change, report: Report) -> BootAttempts:
        """Stop all that is in the target's way. From the journal's write on, any later run can undo it."""
        self._change, target, pending = change, stamped(change.target, self.hold), self.state.pending
        current = self.state.current
        if changed := key_change(current.plan.api, target.plan.api) if current else change.key_change:
            report(Progress(KEY_CHANGES[changed], warning=True))
        if pending and self.step_for(target.plan) is Step.FINISH:
            report(Progress("finishing an interrupted run, whose ranks are all up", warning=True))
            self._begun, self._outage_observed = True, not self.answers(pending)
            target = target.model_copy(update={"id": pending.id, "created_at": pending.created_at})
        else:
            self.hand_over(report, vital=True)
            (self._make_way if change.beside else self._stop_old)(change, target, report)
        for said in cautions(self.hold.fleet.cluster, self.state.serving, target):
            report(Progress(said, warning=True))
        bounded = change.action == "deploy" and not (self.state.beside or target.trial_of)
        return BootAttempts(self.hold, target, bounded=bounded, inherited=change.inherited_cache)

    def commit(self, boot: BootAttempts) -> Event:
        """Record a release that has passed every gate. One write does it, and the rest follows."""
        state, release, opened = self.state, boot.release, self._journal(self.hold.service)
        change = self._change or Change(opened.action, release)
        others = [self.hold.state(name) for name in opened.restore if name != state.service]
        ending = journal.event(
            ENDINGS[opened.action],
            release,
            change.reason,
            key_change=change.key_change,
            **self._downtime(boot),
        )
        # A restart has no other release to go back to. Its ranks stay, for the next run to record.
        restart = state.serving is not None and state.serving.launch == release.launch
        if not restart:
            ledger.archive(self.hold.nodes, release)
        replaced = {other.service: other.seq for other in others}
        recorded = journal.committed(state, release, ending, replaced, change.because, change.as_before)
        if not self.hold.save(recorded, essential=not restart):
            return recorded.history[-1]
        self._outage, self._outage_observed = None, True
        with contextlib.suppress(LeaseLost):
            for other in others:
                stopped = journal.event("stopped", other.current, journal.replaced_by(state.service))
                self.hold.save(
                    other.changed(stopped, desired="stopped", journal=None, outage=None), essential=False
                )
        self._drop_keys([state, *others])
        return recorded.history[-1]

    def hand_over(self, report: Report, *, vital: bool = False) -> None:
        """Give the current release the traffic. The outgoing one finishes its requests, and is removed."""
        outgoing = self.state.outgoing
        if outgoing and route(self.hold, [self.hold.service], report, vital=vital):
            see_out(self.hold, outgoing, report)
            self.hold.save(self.state.changed(outgoing=None), essential=False)

    def _make_way(self, change: Change, target: Release, report: Report) -> None:
        """Nothing stops. The journal is for a later run, which may have to finish or remove the ranks."""
        opened = Journal(action=change.action, target=target, began_at=time.time(), beside=True)
        together(target.plan.nodes, self.hold.node)
        self.hold.save(journal.begun(self.state, opened, None))
        self._begun, self._turned_back = True, False
        report(Progress("the old release goes on serving while the new one boots"))

    def _stop_old(self, change: Change, target: Release, report: Report) -> None:
        hold, state = self.hold, self.state
        services = [hold.service, *change.displaced]
        old = [release for name in services if (release := hold.state(name).serving)]
        outage = judge(hold.surveyed, hold.service).outage or self._outage
        # Requests that are stuck in a broken service would never finish.
        working = [
            each for each in old if hold.surveyed.runs(each) and not (outage and each is state.serving)
        ]
        # A neighbour's boot on a shared GPU is waited out now, while the old release still serves.
        with hold.booting(target.plan, report):
            drains = [Draining(hold, release) for release in working]
        with paused(hold.fleet, [release.plan.service for release in working]):
            together(drains, lambda each: each.wait(report))
            units = hold.units(services)
            self._write_journal(change, target, old, outage)
        # The new ranks may take the old ones' address, so a deploy must not go on with the route open.
        hold_requests(hold, old, report, vital=change.action == "deploy")
        # On a slow link the pause may have lapsed.
        together(drains, lambda each: each.wait_for_the_gateway(report))
        grace = max(release.plan.boot.stop_timeout for release in old or [target])
        if units or not target.trial_of:
            report(Progress("stopping the old ranks" if units or change.foreign else "nothing was running"))
        together(
            change.foreign, lambda container: stop_container(hold.node(container.node), container, grace)
        )
        retire(hold, units, grace, report)
        if units or change.foreign:
            await_free_gpus(hold, target.plan, report)

    def _write_journal(
        self, change: Change, target: Release, old: Sequence[Release], outage: Outage | None
    ) -> None:
        hold, state = self.hold, self.state
        still_down = state.journal and not any(map(self.answers, [*old, state.journal.target]))
        spent = (target.launch, state.current.launch if change.because and state.current else None)
        opened = Journal(
            action=change.action,
            target=target,
            began_at=state.journal.began_at if state.journal and still_down else time.time(),
            restore=tuple(release.plan.service for release in old if release.launch not in spent),
            taken_over=change.foreign,
        )
        together(target.plan.nodes, hold.node)
        for release in old:
            keep_key(hold.nodes, release, hold.fleet.secrets)
        # The hash of a key may be known only from the ranks, if an earlier preheat wrote the record.
        for other in (hold.state(release.plan.service) for release in old if release.plan.api.key_hash):
            if other.service != hold.service:
                hold.save(other, essential=False)
        stranded = bool(state.pending and any(map(hold.trouble_with, state.pending.plan.nodes)))
        hold.save(journal.begun(state, opened, outage and self._scrubbed(outage), stranded))
        self._begun, self._turned_back = True, False

    # The way back.

    @property
    def must_undo(self) -> bool:
        return recovery.must_undo(self.state, self.hold.surveyed.units, self._begun)

    @property
    def stopped_something(self) -> bool:
        """Whether an undo has anything to put back."""
        return bool(self.state.journal and (self.state.journal.restore or self.state.journal.taken_over))

    def turn_back(self, error: PreheatError, report: Report) -> list[BootAttempts]:
        """Remove the switch's ranks, and start those that it stopped. Those have yet to be gated."""
        self.hold.resume()
        state = journal.rejecting(self.state, error, self.hold.fleet.secrets.scrub(error.message))
        self._rejected = state.rejected
        if state is not self.state:
            self.hold.save(state, essential=False)
        return [self.regate(release) for release in self._turn_back(self.hold.service, report)]

    def regate(self, release: Release) -> BootAttempts:
        self._begun = True
        return BootAttempts(self.hold, release, restoring=True)

    def restored(
        self, boots: Sequence[BootAttempts], message: str, blameless: bool = False
    ) -> dict[str, Any]:
        """End an undo whose releases have passed their gates. Returns the downtime's fields."""
        spared = journal.downtime(self.state, None)
        downtime = max(map(self._downtime, boots), key=lambda each: each.get("downtime_s", 0), default=spared)
        outcome = "rolled_back" if self.stopped_something or self.state.beside else "failed"
        back = any(boot.plan.service == self.hold.service for boot in boots)
        self._close(self.hold.service, outcome, message, restored=back, blameless=blameless, **downtime)
        states = [self.hold.state(boot.plan.service) for boot in boots]
        for other in (state for state in states if state.outage and state.service != self.hold.service):
            self.hold.save(other.changed(outage=None), essential=False)
        self._drop_keys(states)
        return downtime

    def give_up(self, message: str, *, settled: bool, blameless: bool) -> None:
        """End an undo that failed. Unless it is `settled`, the next run tries it again."""
        if self.hold.fleet.stopping.is_set():
            self.hold.resume()
        self._close(self.hold.service, "failed", message, settled=settled, blameless=blameless)

    def hurry_back(self, report: Report) -> bool:
        """Undo with no gates. Returns whether ranks were started, which the next run then gates."""
        self.hold.resume()
        state = self.state
        # Ranks of the recorded release itself are the way back already.
        if not (state.journal and self.must_undo) or (
            state.serving and state.serving.launch == state.journal.target.launch
        ):
            return False
        started = self._turn_back(state.service, report)
        route_ungated(self.hold, started, report)
        if state.service not in state.to_restore:
            self._close(state.service, "failed", f"the {state.journal.action} was interrupted")
        return bool(started)

    def _turn_back(self, service: str, report: Report) -> list[Release]:
        hold, opened = self.hold, self._journal(service)
        old = [release for name in opened.restore if (release := hold.state(name).serving)]
        if service == hold.service:
            self._begun = self._turned_back = True
        leaving = recovery.to_remove(hold.state(service), hold.units([service, *opened.restore]), old)
        if not opened.undoing:
            # A run that was killed just after the journal's write has left the old ranks their clients.
            hold_requests(hold, old, report)
            together(old, lambda release: Draining(hold, release).wait_for_the_gateway(report))
        retire(hold, leaving, 0, report)
        if not opened.undoing:
            hold.save(journal.undoing(hold.state(service)), essential=False)
        if leaving and (old or opened.taken_over):
            await_free_gpus(hold, opened.target.plan, report)
        together(opened.taken_over, lambda container: start_container(hold.node(container.node), container))
        for release in old:
            start_ungated(hold, release, report)
        return old

    def _close(
        self,
        service: str,
        outcome: str,
        message: str,
        restored: bool = False,
        settled: bool = True,
        **fields: Any,
    ) -> None:
        state, opened = self.hold.state(service), self._journal(service)
        if service == self.hold.service:
            state = state.changed(rejected=state.rejected | self._rejected)
        said = self.hold.fleet.secrets.scrub(message)
        ending = journal.event(outcome, opened.target, said, action=opened.action, **fields)
        settled = settled and self.hold.whole
        self.hold.save(journal.undone(state, ending, restored=restored, settled=settled), essential=False)

    def note_failed_replica(self, message: str, old: Release) -> None:
        """On the first replica's record, whose current release another replica could not take."""
        state, said = self.state, self.hold.fleet.secrets.scrub(message)
        release = recovery.current_release(state)
        if release.id == old.id:
            return
        others = map(self.hold.state, replicas_of(self.hold.surveyed, state.service)[1:])
        self.hold.save(journal.failed_elsewhere(state, release, old, others, said), essential=False)

    # A trial. Its journal stays open from one trial to the next, and with it the way back.

    def end_trial(self, report: Report) -> None:
        if units := self.hold.units([self.hold.service]):
            retire(self.hold, units, 0, report)
            await_free_gpus(self.hold, self._journal(self.hold.service).target.plan, report)

    def forget_trials(self, restored: Sequence[str] = ()) -> None:
        """A node that is away keeps the record with the ranks, so both are found when it returns."""
        states = list(map(self.hold.state, restored))
        for state in (state for state in states if state.outage):
            self.hold.save(state.changed(outage=None), essential=False)
        self._drop_keys(states)
        surveyed = self.hold.surveyed
        answering = self.hold.fleet.nodes(name for name in surveyed.views if not surveyed.trouble_with(name))
        last = self._journal(self.hold.service).target
        used = [node for node in answering if node.name in last.plan.nodes]
        attempts(used, lambda node: jit_cache.drop_own(node, last))
        ledger.remove_service(answering, self.hold.service)

    # A stop.

    def begin_stop(self, nodes: Sequence[str]) -> None:
        """The record changes first, or supervision would take a stop that is cut short for a crash."""
        self.hold.save(journal.stopping(self.state, nodes), essential=False)

    def end_stop(self, unstopped: Sequence[str], ending: Event | None, report: Report) -> None:
        """A switch that was under way is undone, for the sake of what it displaced."""
        if self.state.journal and not self.state.serving:
            said = f"the {self.state.journal.action} was interrupted, and was undone"
            route_ungated(self.hold, self._turn_back(self.hold.service, report), report)
            self._close(self.hold.service, "failed", said)
        self._drop_keys([self.state])
        self.hold.save(journal.stopping(self.state, unstopped).changed(ending), essential=False)

    def forget(self) -> None:
        """The record stays, emptied: an older copy on a node that is away would otherwise be the newest."""
        launched = (unit.release for unit in self.hold.surveyed.units_of(self.hold.service))
        self.hold.save(journal.removed(self.state, launched))

    def _journal(self, service: str) -> Journal:
        opened = self.hold.state(service).journal
        assert opened
        return opened

    def _downtime(self, boot: BootAttempts) -> dict[str, Any]:
        """Unknown for ranks that came up while nobody watched."""
        return journal.downtime(self.state, boot.first_completion_at) if self._outage_observed else {}

    def _scrubbed(self, outage: Outage) -> Outage:
        return outage.model_copy(update={"reason": self.hold.fleet.secrets.scrub(outage.reason)})

    def _drop_keys(self, states: Sequence[ServiceState]) -> None:
        for current in filter(None, (state.current for state in states)):
            if current.plan.api.key_secret:
                drop_kept_key(self.hold.nodes, current.plan)
