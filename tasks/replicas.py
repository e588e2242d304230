"""Bringing a service's other replicas into step with its first, one at a time."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from preheat.errors import Interrupted, LeaseLost, PreheatError
from preheat.gates.protocol import Gate
from preheat.placement.place import place
from preheat.placement.request import Request
from preheat.planning.allocation import Allocation
from preheat.progress import Progress
from preheat.rollout.change import Change
from preheat.rollout.outcome import Failure, Outcome, RunFailed
from preheat.rollout.placing import as_replica, off_lost_nodes, placed, room_for
from preheat.rollout.recorded import under_the_key_of
from preheat.rollout.recovery import (
    Following,
    before_the_rollout,
    current_release,
    how_to_follow,
    to_give_back,
    was_given_up,
)
from preheat.rollout.stopping import nodes_to_stop_on, stop_service
from preheat.rollout.switch import Switch
from preheat.state.records import Release, ServiceState
from preheat.state.replicas import replicas_of, runs_as, surplus_replicas, wanted_replicas
from preheat.tasks.boot import ALL_GATES, BOOT_GATES
from preheat.tasks.defining import stage_task
from preheat.tasks.lock import lock, recover
from preheat.tasks.recorded import switch_to
from preheat.tasks.rollback import NOT_RESTORED, never_left_down
from preheat.tasks.run import Run
from preheat.tasks.starting import room_to_start, start_record
from preheat.tasks.switch import still_serving


@dataclass(frozen=True)
class Replicas:
    run: Run
    first: Switch
    deploying: Request | None = None
    """In a deploy every replica is planned again. Otherwise each goes by its own record, where it can."""
    gates: Sequence[Gate] = ALL_GATES
    """For a replica that has never run the release."""
    relaunch: bool = False
    began_at: float = dataclasses.field(default_factory=time.time)

    def follow(self, outcome: Outcome, before: ServiceState | None) -> Outcome:
        """`outcome` is the first replica's. If another fails, all return to what served `before`."""
        hold = self.first.hold
        count = len(wanted_replicas(hold.surveyed, hold.service))
        if count == 1 and not surplus_replicas(hold.surveyed, hold.service):
            return outcome
        covered = any(each.serving and hold.surveyed.runs(each.serving) for each in _records(self.first)[1:])
        try:
            others = self._each(keep_going=before is None)
        except RunFailed as failure:
            raise self._return_all(failure.outcome, before) from None
        except Exception:
            raise
        except BaseException:
            self._give_up(before)
            raise
        changed = next((each for each in (outcome, *others) if each.outcome != "unchanged"), outcome)
        told = changed.model_dump(include={"downtime_s", "downtime_exact", "key_change", "overlapped"})
        if covered and self.run.fleet.cluster.gateway and changed.outcome != "unchanged":
            told |= {"downtime_s": 0.0, "downtime_exact": True}
        if self.deploying and before and before.serving and before.serving.recipe.recipe.replicas != count:
            told["replicas_before"] = before.serving.recipe.recipe.replicas
        ending = "deployed" if self.deploying and changed.outcome != "unchanged" else changed.outcome
        results = {"warmup": changed.warmup, "quality": changed.quality, "benchmark": changed.benchmark}
        return self.run.conclude(ending, self.first.state.serving, **told, **results)

    def settle(self, outcome: Outcome) -> Outcome:
        """For `start`: go on with a change that was cut short, or undo one that was given up."""
        first, before, new = self.first, way_back_of(self.first), current_release(self.first.state)
        if not (before and before.serving):
            return dataclasses.replace(self, gates=BOOT_GATES).follow(outcome, None)
        if not was_given_up(new, _records(first)):
            return self.follow(outcome, before)
        if not was_given_up(new, [first.state]):
            first.note_failed_replica("a replica failed, and the deploy was interrupted", before.serving)
        self._return(before, before.serving, new)
        return self.run.conclude("rolled_back", self.first.state.serving)

    def stop_surplus(self) -> list[RunFailed]:
        """Returns why not, for each that could not be stopped."""
        hold, failures = self.first.hold, list[RunFailed]()
        for name in reversed(surplus_replicas(hold.surveyed, hold.service)):
            with self._about(name, failures):
                replica = hold.replica(name)
                lock(self.run, replica, functools.partial(nodes_to_stop_on, service=name))
                drain_and_stop(self.run, Switch(replica))
        return failures

    @contextlib.contextmanager
    def _about(self, name: str, failures: list[RunFailed], role: str = "replica") -> Iterator[None]:
        try:
            with self.run.about(name):
                yield
        except (Interrupted, LeaseLost):
            raise
        except PreheatError as error:
            failures.append(_failure_of(f"{role} {name}", error))

    def _each(self, keep_going: bool) -> list[Outcome]:
        hold, outcomes, failures = self.first.hold, [], list[RunFailed]()
        for name in wanted_replicas(hold.surveyed, hold.service)[1:]:
            if keep_going or not failures:
                with self._about(name, failures):
                    outcomes.append(self._follow(Switch(hold.replica(name))))
        if failures:
            raise failures[0]
        if surplus_replicas(hold.surveyed, hold.service):
            for failure in self.stop_surplus():
                self.run.reporter("stop")(Progress(str(failure.outcome.error), warning=True))
            outcomes.append(self.run.conclude("started"))
        return outcomes

    def _follow(self, switch: Switch) -> Outcome:
        run, hold, first = self.run, switch.hold, current_release(self.first.state)
        how = how_to_follow(switch.state, hold.surveyed.units, first, self.deploying is not None)
        request = dataclasses.replace(
            self.deploying or Request(first.recipe), recipe=first.recipe, service=hold.service, takeover=()
        )
        previous = switch.state.previous
        if how is Following.START:
            lock(run, hold, lambda surveyed: room_to_start(run, surveyed, hold.service))
        elif how is Following.GO_BACK and previous:
            lock(run, hold, lambda surveyed: room_for(run.fleet, surveyed, previous, request))
        else:
            own = switch.state.serving
            lock(run, hold, lambda it: place(run.fleet, it, off_lost_nodes(run.fleet, it, request, own)))
        assert hold.allocation
        with never_left_down(run, switch):
            if how is Following.START:
                return start_record(run, switch, self.relaunch)
            if how is Following.GO_BACK and previous:
                target = placed(run.fleet, under_the_key_of(first, previous, run.fleet), hold.allocation)
                recover(run, switch, target.plan)
                return switch_to(run, switch, Change("rollback", target), replace=False)
            return self._take(switch, first, request, hold.allocation)

    def _take(self, switch: Switch, first: Release, request: Request, allocation: Allocation) -> Outcome:
        run, own = self.run, switch.state.serving
        target = as_replica(run.fleet, first, request.name, allocation, own)
        recover(run, switch, target.plan)
        if own and own.plan.launches_as(target.plan) and not request.force and still_serving(run, switch):
            release = switch.retune(target.plan, target.recipe, target.pins.models, target.id)
            return run.conclude("unchanged", release)
        change = Change("deploy", target)
        return switch_to(run, switch, change, request.replace, request.force, self.gates, request.among)

    def _return_all(self, failure: Outcome, before: ServiceState | None) -> RunFailed:
        """With no old release to return to, the replicas that passed go on serving."""
        run, first, new = self.run, self.first, current_release(self.first.state)
        told = {"error": failure.error, "restore_error": failure.restore_error}
        if not (before and before.serving) or runs_as(before.serving, new):
            return RunFailed(run.conclude("failed", new, exit_code=failure.exit_code, **told))
        try:
            with never_left_down(run, first):
                first.note_failed_replica(str(failure.error), before.serving)
            self._return(before, before.serving, new)
        except RunFailed as second:
            told["restore_error"] = second.outcome.error
            return RunFailed(run.conclude("failed", first.state.serving, exit_code=NOT_RESTORED, **told))
        return RunFailed(
            run.conclude(
                "rolled_back", first.state.serving, exit_code=1, error=failure.error, quality=failure.quality
            )
        )

    def _return(self, before: ServiceState, old: Release, new: Release) -> None:
        """The first replica goes first, since its record says what the others should run."""
        run, first, hold = self.run, self.first, self.first.hold
        run.prefix = "rollback "
        with never_left_down(run, first):
            if new.id == old.id:
                first.retune(old.plan if old.plan.launches_as(new.plan) else new.plan, old.recipe)
            else:
                lock(run, hold, lambda it: room_for(run.fleet, it, old, Request(old.recipe, hold.service)))
                change = Change("rollback", placed(run.fleet, old, hold.allocation), as_before=before)
                switch_to(run, first, change, replace=False)
        Replicas(run, first, gates=BOOT_GATES)._each(keep_going=True)
        self._give_back(self.began_at if new.id == old.id else new.created_at)

    def _give_back(self, since: float) -> None:
        """Start what `--replace` stopped for the replicas that had passed, now that they have left."""
        run, hold, failures = self.run, self.first.hold, list[RunFailed]()
        replicas = replicas_of(hold.surveyed, hold.service)
        for name in to_give_back(hold.surveyed.states.values(), replicas, since):
            with self._about(name, failures, "the displaced service"):
                switch = Switch(hold.replica(name))
                lock(run, switch.hold, functools.partial(room_to_start, run, name=name))
                with never_left_down(run, switch):
                    start_record(run, switch)
                run.reporter("record")(Progress(f"{name} serves again", warning=True))
        if failures:
            raise failures[0]

    def _give_up(self, before: ServiceState | None) -> None:
        """A cancelled run has no time to boot anything, so it leaves word for the next one to go back."""
        if not (self.deploying and before and before.serving and way_back_of(self.first)):
            return
        with contextlib.suppress(PreheatError):
            self.first.hold.resume()
            self.first.note_failed_replica("the deploy was interrupted", before.serving)
            start = self.run.fleet.command("start", self.first.hold.service)
            said = f"some replicas have the new release; `{start}` or supervision returns them"
            self.run.reporter("interrupted")(Progress(said, warning=True))


def way_back_of(first: Switch) -> ServiceState | None:
    """What served before a deploy that was cut short between two replicas."""
    return before_the_rollout(first.state, _records(first)[1:])


def _records(first: Switch) -> list[ServiceState]:
    hold = first.hold
    return [hold.state(name) for name in replicas_of(hold.surveyed, hold.service)]


@stage_task("drain and stop")
def drain_and_stop(run: Run, switch: Switch) -> None:
    with run.timed("stop") as report:
        stop_service(switch, report)


def _failure_of(whom: str, error: PreheatError) -> RunFailed:
    outcome = Outcome.of_error(error)
    failure = outcome.error or Failure.of(error)
    named = failure.model_copy(update={"message": f"{whom}: {failure.message}"})
    # The first replica has been changed by now, so this is no refusal.
    code = NOT_RESTORED if outcome.exit_code == NOT_RESTORED else 1
    return RunFailed(outcome.model_copy(update={"error": named, "exit_code": code}))
