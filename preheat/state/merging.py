"""One record from the copies that the nodes hold."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from preheat.state.records import (
    HISTORY_KEPT,
    REJECTIONS_KEPT,
    Event,
    Rejection,
    Release,
    Removal,
    ServiceState,
)


def merged(copies: Sequence[ServiceState]) -> ServiceState:
    """Of the copies from before a removal, only the ids of their releases count."""
    removals = (copy.removal for copy in copies if copy.removal)
    if not (removal := max(removals, key=lambda each: each.at, default=None)):
        return _merged(copies)
    void = [copy for copy in copies if predates(copy, removal)]
    state = _merged([copy for copy in copies if not predates(copy, removal)])
    known = (copy.removal.releases for copy in copies if copy.removal)
    ids = dict.fromkeys(each for ids in (*known, *(copy.release_ids for copy in void)) for each in ids)
    # A node that was away may have been healed meanwhile, and the gateway may have seen that record.
    seq = max([state.seq, *(copy.seq + 1 for copy in void)])
    return state.changed(removal=removal.model_copy(update={"releases": tuple(ids)}), seq=seq)


def predates(copy: ServiceState, removal: Removal) -> bool:
    """It was written with no knowledge of the removal, and nobody has deployed over it since."""
    if copy.removal and copy.removal.at >= removal.at:
        return False
    return not any(each.created_at > removal.at and each.id not in removal.releases for each in copy.releases)


def _merged(copies: Sequence[ServiceState]) -> ServiceState:
    """The newest says what should run. The others may know of events that it was written without."""
    newest, *older = sorted(copies, key=lambda copy: copy.seq, reverse=True)
    if decided := next((copy for copy in older if _overrules(copy, newest)), None):
        # With a number above both, it is written to the nodes that lack it.
        newest, older = decided.changed(seq=newest.seq + 1), [newest, *older]
    events = {_identity(event): event for copy in (*older, newest) for event in copy.history}
    history = newest.history
    if events.keys() != set(map(_identity, history)):
        history = tuple(sorted(events.values(), key=lambda event: event.at))[-HISTORY_KEPT:]
    others = {
        digest: why
        for copy in reversed(older)
        for digest, why in copy.rejected.items()
        if _still_holds(digest, why, history)
    }
    return newest.model_copy(
        update={
            "history": history,
            "rejected": dict([*(others | newest.rejected).items()][-REJECTIONS_KEPT:]),
            "previous": newest.previous or _forgotten(newest, older),
        }
    )


def with_displaced_stopped(states: Mapping[str, ServiceState]) -> dict[str, ServiceState]:
    """One write commits a `--replace`. The records of the services that it displaced may lag behind it."""
    stopped = {
        name: states[name].changed(desired="stopped", journal=None, outage=None)
        for state in states.values()
        for name, seq in state.replaced.items()
        if name in states and states[name].seq <= seq
    }
    return {**states, **stopped}


def _overrules(copy: ServiceState, newest: ServiceState) -> bool:
    """Whether it holds the latest decision, and `newest` has only healed what it took to be current."""
    if newest.journal and newest.journal.action != "start":
        return False
    forgotten = newest.history[0].at if len(newest.history) >= HISTORY_KEPT else 0
    latest = max((event.at for event in newest.history if _is_decision(event)), default=forgotten)
    known = set(map(_identity, newest.history))
    return any(
        _is_decision(each) and each.at > latest and _identity(each) not in known for each in copy.history
    )


def _is_decision(event: Event) -> bool:
    return (
        event.outcome == "stopped"
        or event.action == "stop"
        or (event.is_success and event.outcome != "started")
    )


def _identity(event: Event) -> tuple[float, str, str]:
    return event.at, event.outcome, event.by


def _still_holds(digest: str, why: Rejection, history: Sequence[Event]) -> bool:
    """A later success cleared it. So may one that a full history has dropped."""
    if len(history) >= HISTORY_KEPT and why.at < history[0].at:
        return False
    return not any(
        event.is_success and event.image_digest == digest and event.at > why.at for event in history
    )


def _forgotten(newest: ServiceState, older: Sequence[ServiceState]) -> Release | None:
    """The release that served before a record was begun anew, because no copy could be reached."""
    known = {event.release for event in newest.history}
    for release in filter(None, (copy.current for copy in older)):
        if newest.current and release.id not in known and not release.plan.launches_as(newest.current.plan):
            return release
    return None
