"""Check a service, and heal it."""

import dataclasses
import time
from collections.abc import Callable

from prefect import State, get_run_logger

from preheat.errors import PreheatError
from preheat.progress import human_seconds
from preheat.rollout.outcome import RunFailed
from preheat.tasks.defining import service_flow
from preheat.tasks.rounds import Round
from preheat.tasks.run import Run, open_run
from preheat.upkeep.backoff import Backoff
from preheat.upkeep.supervision import Check, Verdict, check_service, why_not_fall_back


@service_flow("supervise")
def supervise(
    service: str,
    cluster: str,
    heal: bool = True,
    recipe: str | None = None,
    nodes: list[str] | None = None,
    credentials: str | None = None,
) -> State[str]:
    """Check every rank and send a real request. Relaunch a service that is down, unless it was stopped.

    Args:
        service: The service's name.
        cluster: A cluster block, a cluster file, or `local`.
        heal: Relaunch it if it is down, or else its previous release. Without this, the run only fails.
        recipe: What to deploy if the service has never been deployed.
        nodes: The nodes of that first deploy. Default: the first free ones.
        credentials: A credentials block. Default: the one named like the cluster, if any.
    """
    with open_run(cluster, credentials) as run:
        this = Round(run.fleet, service)
        try:
            found = check_service(run.fleet, service, nodes)
        except PreheatError as error:
            return this.badly("Unchecked", error, "unreachable")

        if heal and found.untidy and found.condition in (Verdict.HEALTHY, Verdict.BUSY, Verdict.STOPPED):
            found = _tidy(run, found)
        match found.condition:
            case Verdict.HEALTHY:
                Backoff.forgive(found.nodes, service, time.time())
                return this.well(found.condition.value, found.reason)
            case Verdict.BUSY | Verdict.STOPPED | Verdict.LOCKED:
                return this.well(found.condition.value, found.reason)
            case Verdict.UNREACHABLE:
                return this.badly(found.condition.value, PreheatError(found.reason), "unreachable")
            case Verdict.ABSENT if recipe:
                return _with_backoff(this, found, lambda: _deploy(this, cluster, recipe, nodes, credentials))
            case Verdict.DOWN | Verdict.INTERRUPTED if heal:
                return _with_backoff(this, found, lambda: _heal(this, found, cluster, credentials))
        return this.badly(found.condition.value, PreheatError(found.reason), "failed")


def _with_backoff(this: Round, found: Check, remedy: Callable[[], State[str]]) -> State[str]:
    current = found.state.current
    backoff = Backoff.read(found.nodes, this.service).about(current.id if current else None)
    if wait := backoff.seconds_left(time.time()):
        loop = PreheatError(
            f"{found.reason}, after {backoff.attempts} of preheat's attempts; next in {human_seconds(wait)}",
            hint="`preheat logs` shows why, and `preheat start` or `preheat deploy` tries at once.",
        )
        return this.badly("BackingOff", loop, "crash_loop")
    # Before, so that an attempt that is killed counts; and after, so that the wait starts from its end.
    backoff.attempted(time.time()).write(found.nodes, this.service)
    try:
        return remedy()
    finally:
        backoff.attempted(time.time()).write(found.nodes, this.service)


# The other flows are imported late, as most rounds find nothing to do.
def _deploy(
    this: Round, cluster: str, recipe: str, nodes: list[str] | None, credentials: str | None
) -> State[str]:
    from preheat.flows.deploy import deploy

    deploy(recipe, cluster, this.service, nodes, credentials=credentials)
    return this.well("Deployed", "it had never been deployed")


def _tidy(run: Run, found: Check) -> Check:
    from preheat.tasks.switch import tidy

    try:
        done = tidy(run, found.state.service)
    except PreheatError as error:
        done = f"ranks that were left behind wait for the next round: {error}"
    reason = "it was stopped on purpose" if found.condition is Verdict.STOPPED else found.reason
    return dataclasses.replace(found, reason=f"{reason}; {done}")


def _heal(this: Round, found: Check, cluster: str, credentials: str | None) -> State[str]:
    from preheat.flows.start import start
    from preheat.flows.stop import stop

    if found.stays_stopped:
        stop(this.service, cluster, credentials)
        return this.well(Verdict.STOPPED.value, f"{found.reason}, and was undone")
    relaunch = found.condition is Verdict.DOWN
    try:
        start(this.service, cluster, relaunch, False, credentials, found.state.seq, found.outage)
    except RunFailed as failure:
        return _fall_back(this, found, failure, cluster, credentials)
    return this.well("Healed", f"{found.reason}; it serves again", "healed")


def _fall_back(
    this: Round, found: Check, failure: RunFailed, cluster: str, credentials: str | None
) -> State[str]:
    """The previous release is better than none, if the current one is still what cannot be started."""
    from preheat.flows.rollback import rollback

    now, failed = check_service(this.fleet, this.service, None), found.state.current
    is_down = now.condition is Verdict.DOWN or (
        now.condition is Verdict.INTERRUPTED and not now.stays_stopped
    )
    if not (failed and now.state.serving and now.state.serving.id == failed.id and is_down):
        raise failure
    error = failure.outcome.restore_error or failure.outcome.error
    because = f"release {failed.id} could not be started again: {error}"
    if reason := why_not_fall_back(now.state):
        if now.state.previous:
            get_run_logger().warning("Not falling back: %s", reason)
        raise failure
    outcome = rollback(this.service, cluster, credentials=credentials, seen=now.state.seq, because=because)
    said = f"{found.reason}; {because}; fell back to the previous release, {outcome.release}, which serves"
    return this.well("Healed", said, "healed")
