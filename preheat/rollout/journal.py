"""What each step of a switch makes of a service's record. `Switch` writes what these give."""

from __future__ import annotations

import math
import time
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from preheat.errors import GateFailed, PreheatError
from preheat.state.api_key import key_change
from preheat.state.differences import with_changes
from preheat.state.lease import whoami
from preheat.state.records import (
    HISTORY_KEPT,
    REJECTIONS_KEPT,
    Event,
    Journal,
    Outage,
    Rejection,
    Release,
    Removal,
    ServiceState,
)

_LONGEST_MESSAGE = 1000


def event(outcome: str, release: Release | None, message: str | None = None, **fields: Any) -> Event:
    return Event(
        **{"at": time.time(), **fields},
        outcome=outcome,
        by=whoami(),
        release=release.id if release else None,
        image_digest=release.image_digest if release else None,
        message=message and message[:_LONGEST_MESSAGE],
    )


def replaced_by(record: str) -> str:
    """The message of the event that stops a displaced service. A failed rollout finds them by it."""
    return f"replaced by {record}"


def begun(
    state: ServiceState, journal: Journal, outage: Outage | None, stranded: bool = False
) -> ServiceState:
    """`outage` is one that was found before the switch. It is told once, however many switches it takes.

    `stranded`: an earlier switch has ranks on a node that is away. Only its event will say whose they are.
    """
    if state.journal and (stranded or not state.journal.undoing):
        said = f"the {state.journal.action} was interrupted, and a {journal.action} took its place"
        state = state.changed(
            event("failed", state.pending, said, action=state.journal.action, blameless=True)
        )
    if outage and not state.outage:
        state = state.changed(
            event(outage.kind, state.current, outage.reason, at=outage.since), outage=outage
        )
    return state.changed(journal=journal)


def rejecting(state: ServiceState, error: PreheatError, reason: str) -> ServiceState:
    """Blame the image only where it is new, and failed a gate by itself. Else the fault lies elsewhere."""
    journal, current = state.journal, state.current
    if not (journal and current) or journal.action != "deploy" or journal.undoing:
        return state
    digest = journal.target.image_digest
    if digest in (None, current.image_digest) or not isinstance(error, GateFailed) or error.blameless:
        return state
    return _with_rejected(state, journal.target, reason, error.drifted)


def failed_elsewhere(
    first: ServiceState, new: Release, old: Release, others: Iterable[ServiceState], reason: str
) -> ServiceState:
    """The first replica's record speaks for the service, so what another learnt of an image is told there."""
    first = first.changed(with_changes(event("rolled_back", new, reason, action="deploy"), old, new))
    rejections = (each.rejected.get(str(new.image_digest)) for each in others)
    blamed = [why for why in rejections if why and why.fingerprint and why.at > new.created_at]
    if not blamed or new.image_digest == old.image_digest:
        return first
    return _with_rejected(first, new, reason, all(why.drifted for why in blamed))


def _with_rejected(state: ServiceState, release: Release, reason: str, drifted: bool) -> ServiceState:
    why = Rejection(
        at=time.time(),
        reason=reason[:_LONGEST_MESSAGE],
        fingerprint=release.plan.fingerprint,
        drifted=drifted,
    )
    rejected = [*state.rejected.items(), (str(release.image_digest), why)]
    return state.changed(rejected=dict(rejected[-REJECTIONS_KEPT:]))


def undoing(state: ServiceState) -> ServiceState:
    assert state.journal
    return state.changed(journal=state.journal.model_copy(update={"undoing": True}))


def undone(state: ServiceState, ending: Event, *, restored: bool, settled: bool) -> ServiceState:
    """The journal stays until it is `settled`. A service that was not `restored` is down from its start."""
    assert state.journal
    began = Outage(since=state.journal.began_at, reason=str(ending.message))
    outage = (state.outage or began) if state.serving and not (restored or state.beside) else None
    ending = with_changes(ending, state.current, state.journal.target)
    return state.changed(ending, journal=None if settled else state.journal, outage=outage)


def committed(
    state: ServiceState,
    release: Release,
    ending: Event,
    replaced: Mapping[str, int],
    because: str | None,
    as_before: ServiceState | None = None,
) -> ServiceState:
    """`because` is why healing fell back, if it did. `as_before` is a `Change`'s."""
    old, why_left = state.current, None if as_before else _against_the_old_image(state, because)
    ending = with_changes(ending, old, release)
    rejected = {digest: why for digest, why in state.rejected.items() if digest != release.image_digest}
    if why_left and old and old.image_digest not in (None, release.image_digest):
        rejected[str(old.image_digest)] = Rejection(at=time.time(), reason=why_left[:_LONGEST_MESSAGE])
    same = old is not None and (
        old.id == release.id or old.plan.with_key_hash(None).launches_as(release.plan)
    )
    return state.changed(
        ending.model_copy(update={"key_change": key_change(old.plan.api, release.plan.api)})
        if old
        else ending,
        desired="running",
        current=release,
        previous=(as_before or state).previous if same or as_before else old,
        outgoing=state.beside,
        journal=None,
        rejected=rejected,
        outage=None,
        unstopped=(),
        replaced={**state.replaced, **replaced},
    )


def retuned(state: ServiceState, release: Release) -> ServiceState:
    """Replicas and aliases that are changed by themselves are the service's, and outlast a rollback."""
    previous, before, now = (
        state.previous,
        (state.current or release).recipe.recipe,
        dict(release.recipe.recipe),
    )
    if previous and (
        own := {key: now[key] for key in ("replicas", "aliases") if now[key] != getattr(before, key)}
    ):
        recipe = previous.recipe.model_copy(update={"recipe": previous.recipe.recipe.model_copy(update=own)})
        previous = previous.model_copy(update={"recipe": recipe})
    return state.changed(current=release, previous=previous)


def _against_the_old_image(state: ServiceState, because: str | None) -> str | None:
    """Healing also falls back from a release whose files were lost, or whose node failed under it."""
    if not (state.journal and state.journal.action == "rollback"):
        return None
    if because is None:
        return "it was rolled back from"
    since = state.outage.since if state.outage else math.inf
    starts = [each for each in state.history if each.action == "start" and each.at >= since]
    return because if starts and not starts[-1].blameless else None


def stopping(state: ServiceState, nodes: Sequence[str]) -> ServiceState:
    """Any switch goes on to be undone for the services that it displaced, but not for this one."""
    others = tuple(name for name in state.to_restore if name != state.service)
    journal = state.journal and state.journal.model_copy(update={"restore": others, "beside": False})
    return state.changed(
        desired="stopped", journal=journal, outage=None, outgoing=None, unstopped=tuple(nodes)
    )


def removed(state: ServiceState, launched: Iterable[str] = ()) -> ServiceState:
    """`launched` are the releases of its ranks, which a damaged record does not name.

    What it displaced stays stopped, even if that one's own record lags behind.
    """
    before, ending = state.removal, event("removed", None)
    machines = (each for release in state.releases for each in release.node_ids.values())
    removal = Removal(
        # It must come after the last one, whatever that controller's clock said.
        at=max(ending.at, before.at + 1 if before else 0),
        by=ending.by,
        releases=tuple(dict.fromkeys((*state.release_ids, *launched)))[-HISTORY_KEPT:],
        node_ids=tuple(dict.fromkeys((*(before.node_ids if before else ()), *machines))),
    )
    return ServiceState(
        service=state.service, seq=state.seq, history=(ending,), replaced=state.replaced, removal=removal
    )


def downtime(state: ServiceState, back_at: float | None) -> dict[str, Any]:
    """An event's fields for the time from the crash, or else from the stop, to the first good completion."""
    journal, outage = state.journal, state.outage if state.serving else None
    if state.beside:
        return {"downtime_s": 0.0}
    if not (journal and back_at and (journal.restore or journal.taken_over or state.serving)):
        return {}
    since = outage.since if outage else journal.began_at
    return {"downtime_s": round(back_at - since, 3), "downtime_exact": outage.exact if outage else True}
