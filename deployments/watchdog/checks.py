"""A round without a run. It does the quiet chores, and names what needs a run: a change or an alert."""

from __future__ import annotations

import time
from collections.abc import Sequence
from datetime import UTC, datetime

from preheat.deployments.services import Listed
from preheat.gateway.instances import Proxies
from preheat.nodes.fleet import Fleet
from preheat.progress import unreported
from preheat.rollout.gateway import ensure_gateway
from preheat.rollout.routing import try_to_steer
from preheat.spec.hours import Hours
from preheat.spec.window import Window
from preheat.state.serving import Effort, is_serving
from preheat.state.shifts import Shift, answering
from preheat.state.survey import Survey
from preheat.tasks.outages import crash_loop_is_over, is_backoff_told
from preheat.tasks.rounds import Round
from preheat.tasks.sighting import sight
from preheat.tasks.warning import warn
from preheat.upkeep.alerts import Alert, Fault
from preheat.upkeep.backoff import Backoff
from preheat.upkeep.digest_watch import Sight, WatchMemory
from preheat.upkeep.shifts import Due, due, is_running
from preheat.upkeep.supervision import Check, Verdict, check_ranks, traffic_after
from preheat.upkeep.triage import Concerns, outage_in

_AT_REST = (Verdict.HEALTHY, Verdict.STOPPED)


class _QuietRound(Round):
    """It closes the faults that are mended, and leaves the news for a run to tell."""

    def __init__(self, fleet: Fleet, service: str) -> None:
        super().__init__(fleet, service)
        self.concerns: dict[str, float | None] = {}

    def note(self, concern: str, next_attempt: float | None = None) -> None:
        self.concerns[concern] = next_attempt

    def tell(self, alerts: Sequence[Alert]) -> None:
        for alert in alerts:
            if not (alert.fault and alert.event in self.faults.told(alert.fault)):
                self.note(f"{alert.event} is news of {alert.fault}")


def check_health(fleet: Fleet, surveyed: Survey, listed: Listed, *, with_gateway: bool) -> Concerns:
    """What `supervise` would do something about. One service of a cluster answers for its gateway."""
    this, heals = _QuietRound(fleet, listed.service), bool(listed.entry.supervise)
    if heals and fleet.cluster.gateway:
        _check_gateway(this, surveyed, with_gateway)
    if listed.hours and not (_is_on_duty(this, surveyed, listed.hours) and heals):
        return this.concerns
    first = check_ranks(fleet, surveyed, listed.service, listed.entry.nodes)
    this.saw(surveyed)
    if first.abandoned or first.unfinished:
        this.note(f"there is work left of {', '.join((*first.abandoned, *first.unfinished))}")
    if first.condition is Verdict.LOCKED:
        return this.concerns
    if first.out_of_step:
        this.note(f"{', '.join(first.out_of_step)} should follow the first replica")
    replicas = [first, *(check_ranks(fleet, surveyed, name, None) for name in first.in_step)]
    well = [found for found in replicas if _is_well(this, surveyed, found)]
    if serving := [found for found in well if found.condition is Verdict.HEALTHY]:
        warn(this, first, serving)
    if first.condition is Verdict.STOPPED:
        this.mended("slow")
    if len(well) == len(replicas) and not first.out_of_step:
        this.mended("down", "key", "record", "check")
    return this.concerns


def check_digest(fleet: Fleet, surveyed: Survey, listed: Listed, zone: str) -> Concerns | None:
    """What `watch` would do something about. None while another run is at work on the service."""
    found = sight(_QuietRound(fleet, listed.service), surveyed)
    if found.sight is not Sight.NEW:
        return None if found.sight is Sight.LOCKED else {}
    window = listed.entry.window
    if window and Window.parse(window, zone).next_opening(datetime.now(UTC)):
        memory = WatchMemory.read(found.nodes, listed.service)
        is_waiting = memory.prefetched == memory.announced == found.digest
        return {} if is_waiting else {f"{found.digest} should be fetched": None}
    return {f"{found.digest} should be deployed": None}


def _check_gateway(this: _QuietRound, surveyed: Survey, answers_for_it: bool) -> None:
    fleet, fault = this.fleet, Fault("gateway", this.fleet.cluster.name)
    if not (answers_for_it or this.faults.told(fault)):
        return
    node = str(fleet.cluster.gateway_node)
    if node not in surveyed.unread and not Proxies.on(fleet.node(node)).need_revival:
        # With nothing to launch, this copies the clients' keys to the nodes that lack them.
        ensure_gateway(fleet, replace=False)
        this.faults.close(lambda each: each == fault)
    elif answers_for_it:
        this.note("the gateway is down")


def _is_on_duty(this: _QuietRound, surveyed: Survey, hours: Hours) -> bool:
    """Whether its hours leave it to be supervised as any other."""
    if not answering(this.fleet, surveyed):
        this.note("no node answers")
        return False
    now, running = datetime.now(UTC), is_running(surveyed, this.service)
    shift = Shift.read(this.fleet, surveyed, this.service)
    wanted = due(hours, now, shift, surveyed.sound(this.service), running)
    if wanted is not Due.NOTHING:
        if not surveyed.holder_of(this.service):
            this.note(f"the edge of its hours at {hours.last_edge(now)} asks for a {wanted}")
        return False
    if not (hours.is_open(now) or running):
        this.mended("down", "check")
        return False
    return True


def _is_well(this: _QuietRound, surveyed: Survey, found: Check) -> bool:
    fleet, name, release = this.fleet, found.state.service, found.state.current
    if found.condition is Verdict.LOCKED:
        return False
    if found.condition not in _AT_REST:
        outage = outage_in(surveyed, name)
        # A service on a silent node counts as down once there is room to move it to.
        is_movable = found.condition is Verdict.DOWN and found.silent
        _note_trouble(this, found, outage if outage and not is_movable else f"{name} is {found.condition}")
        return False
    # One request will do, since the run that follows a failure sends its own, and waits longer for them.
    asks = found.condition is Verdict.HEALTHY
    if asks and release and not is_serving(fleet, release.plan, Effort.ONCE).serving:
        _note_trouble(this, found, f"{name} fails a request, as of record {found.state.seq}")
        return False
    try_to_steer(fleet, found.state, traffic_after(found), unreported)
    if found.untidy:
        this.note(f"{name} has ranks to remove")
    if crash_loop_is_over(this, found):
        this.note(f"{name} has stopped crashing")
    elif asks:
        Backoff.forgive(found.nodes, name, time.time())
    return True


def _note_trouble(this: _QuietRound, found: Check, concern: str) -> None:
    if found.condition is Verdict.UNREACHABLE:
        this.note(concern)
        return
    name, current, now = found.state.service, found.state.current, time.time()
    backoff = Backoff.read(found.nodes, name).about(current.id if current else None)
    this.note(concern, time.monotonic() + backoff.next_at(now) - now if backoff.attempts else None)
    if backoff.seconds_left(now) and not is_backoff_told(this, found):
        this.note(f"{name} is backing off")
