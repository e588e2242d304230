"""How a round ends for a replica that is down or was healed, so that one outage is announced once."""

from __future__ import annotations

import time

from prefect import State

from preheat.errors import PreheatError
from preheat.progress import human_seconds
from preheat.tasks.rounds import Round
from preheat.upkeep.alerts import Alert, Fault, mended_at, outage_of
from preheat.upkeep.backoff import Backoff
from preheat.upkeep.supervision import Check, Verdict


def unhealed(this: Round, verdict: Verdict, found: Check) -> State[str]:
    hint = "Deploy it, or give its supervision a recipe." if verdict is Verdict.ABSENT else _hint(this)
    error = PreheatError(found.reason, hint=hint)
    return this.badly(verdict.value, error, "failed", outage_of(this.service, found.state))


def backing_off(this: Round, found: Check, attempts: int, wait: float) -> State[str]:
    """After a heal that failed it is the same outage. After one that worked, it has crashed again."""
    said = f"{found.reason}, after {attempts} of preheat's attempts; next in {human_seconds(wait)}"
    outage = outage_of(this.service, found.state)
    fault = outage if this.faults.told(outage) else _crash_loop(this, found)
    return this.badly("BackingOff", PreheatError(said, hint=_hint(this)), "crash_loop", fault)


def healed(this: Round, found: Check, message: str, *, is_news: bool = False) -> State[str]:
    """Inside a crash loop, or for a move off a node that was announced as lost, it is no news by itself."""
    loop = _crash_loop(this, found)
    if is_news or this.faults.told(outage_of(this.service, found.state)):
        this.faults.close(lambda fault: fault == loop)
        return this.well("Healed", message, "healed")
    return this.well("Healed", message, "healed", ["unreachable"] if found.silent else this.faults.told(loop))


def is_backoff_told(this: Round, found: Check) -> bool:
    faults = (outage_of(this.service, found.state), _crash_loop(this, found))
    return any("crash_loop" in this.faults.told(fault) for fault in faults)


def end_crash_loop(this: Round, found: Check) -> None:
    if crash_loop_is_over(this, found):
        this.faults.close(lambda fault: fault == _crash_loop(this, found))
        if not _has_stepped_in(found, Backoff.read(found.nodes, found.state.service)):
            this.tell([Alert("healed", "healed", "it has stayed up since it was last relaunched")])


def crash_loop_is_over(this: Round, found: Check) -> bool:
    """A loop's replica is well between its crashes. It ends once that lasts, or someone steps in."""
    if not this.faults.told(_crash_loop(this, found)):
        return False
    backoff = Backoff.read(found.nodes, found.state.service)
    return _has_stepped_in(found, backoff) or backoff.is_forgiven(time.time())


def _has_stepped_in(found: Check, backoff: Backoff) -> bool:
    return found.condition is Verdict.STOPPED or mended_at(found.state) > backoff.last_at


def _crash_loop(this: Round, found: Check) -> Fault:
    return Fault("loop", this.service, found.state.service)


def _hint(this: Round) -> str:
    logs, start = (this.fleet.command(verb, this.service) for verb in ("logs", "start"))
    return f"`{logs}` shows why, and `{start}` tries at once."
