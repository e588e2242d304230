"""What to do about a switch that was cut short. Each answer is a pure function of what is found."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from enum import Enum, auto

from preheat.errors import Refused
from preheat.nodes.units import Unit
from preheat.planning.plan import Plan
from preheat.rollout.journal import replaced_by
from preheat.state.records import Action, Release, ServiceState
from preheat.state.replicas import is_in_step, runs_as
from preheat.state.survey import all_running


class Step(Enum):
    NOTHING = auto()
    FINISH = auto()
    """Gate its ranks where they are, and record them."""
    KEEP = auto()
    """Its ranks serve clients, and can go on doing so until this run stops them."""
    UNDO = auto()
    """Remove its ranks, and start those that it stopped."""


def next_step(state: ServiceState, units: Sequence[Unit], wanted: Plan | None, answering: bool) -> Step:
    """`wanted` is what this run heads for, if anything. `answering`: the switch's ranks serve clients."""
    journal = state.journal
    if journal is None:
        return Step.NOTHING
    if wanted is None or not is_up(state, units):
        return Step.UNDO
    if journal.target.plan.launches_as(wanted):
        return Step.FINISH
    alone = not journal.taken_over and set(journal.restore) <= {state.service}
    going_back = state.current is not None and state.current.plan.launches_as(wanted)
    return Step.KEEP if answering and alone and not going_back else Step.UNDO


def is_up(state: ServiceState, units: Sequence[Unit]) -> bool:
    """Whether every rank of the switch runs. The old ranks may have the same fingerprint, and another key."""
    journal = state.journal
    if journal is None or journal.undoing:
        return False
    return all_running(journal.target, (unit for unit in units if unit.release == journal.target.id))


def must_undo(state: ServiceState, units: Sequence[Unit], begun: bool) -> bool:
    """After a failure. Ranks that an earlier run left up may serve, and a typo is no reason to kill them."""
    return state.journal is not None and (begun or not is_up(state, units))


def to_remove(state: ServiceState, units: Sequence[Unit], restoring: Sequence[Release]) -> list[Unit]:
    """In an undo. An old rank from before the switch may look alive, and have had its SIGTERM already."""
    journal, launches = state.journal, {release.launch for release in restoring}
    assert journal

    def is_restored(unit: Unit) -> bool:
        if state.beside:
            return unit.is_of(state.beside.plan)
        again = journal.undoing or (unit.started_at or 0) > journal.began_at
        return (unit.release, unit.fingerprint) in launches and again

    return [unit for unit in units if not is_restored(unit)]


def to_start(state: ServiceState, units: Sequence[Unit]) -> tuple[Action, Release]:
    """`start` finishes a switch whose ranks are all up. A first deploy has nothing else to go to."""
    if state.journal and (is_up(state, units) or not state.current):
        return state.journal.action, state.journal.target
    return "start", current_release(state)


class Following(Enum):
    """How a replica comes to run what the first one does."""

    START = auto()
    """Its record names that release already, as the current one or in a switch that can be finished."""
    GO_BACK = auto()
    PLAN = auto()


def how_to_follow(state: ServiceState, units: Sequence[Unit], first: Release, deploying: bool) -> Following:
    finishes = is_up(state, units)
    if is_in_step(state.pending if finishes else state.current, first) and (finishes or not deploying):
        return Following.START
    return Following.GO_BACK if runs_as(state.previous, first) and not deploying else Following.PLAN


def before_the_rollout(first: ServiceState, others: Iterable[ServiceState]) -> ServiceState | None:
    """What the first replica's record was, if a deploy has passed it and has yet to reach some others."""
    old = first.previous
    changes = [event.outcome for event in first.history if event.is_success and event.outcome != "started"]
    if changes[-1:] != ["deployed"] or not old:
        return None
    behind = any(each.serving and each.serving.id == old.id for each in others)
    return first.changed(current=old, previous=None) if behind else None


def was_given_up(release: Release, states: Iterable[ServiceState]) -> bool:
    """Whether these replicas' records show that its deploy failed at one of them, or was cancelled."""
    return any(
        (state.journal and state.journal.undoing and state.journal.target.id == release.id)
        or any(event.action == "deploy" and event.release == release.id for event in state.history)
        for state in states
    )


def to_give_back(states: Iterable[ServiceState], replicas: Iterable[str], since: float) -> list[str]:
    """The records that these replicas have displaced `since`, and that nobody has touched after that."""
    endings = {("stopped", replaced_by(name)) for name in replicas}
    last = {state.service: state.history[-1] for state in states if state.history and not state.pending}
    return sorted(name for name, it in last.items() if it.at >= since and (it.outcome, it.message) in endings)


def to_roll_back_to(state: ServiceState) -> Release:
    """The step back from an interrupted deploy is the release that it was to replace."""
    if state.journal and state.journal.action == "deploy" and state.serving:
        return state.serving
    return previous_release(state)


def current_release(state: ServiceState) -> Release:
    if state.current is None:
        raise Refused(f"{state.service} has no recorded release", hint="Deploy its recipe.")
    return state.current


def previous_release(state: ServiceState) -> Release:
    if state.previous is None:
        raise Refused(f"{state.service} has no previous release to go back to", hint="It has had only one.")
    return state.previous
