"""Check a service, and heal it."""

import time
from collections.abc import Callable

from prefect import State

from preheat.errors import PreheatError
from preheat.progress import human_seconds
from preheat.tasks.defining import service_flow
from preheat.tasks.rounds import Round
from preheat.tasks.run import open_run
from preheat.upkeep.backoff import Backoff
from preheat.upkeep.supervision import Condition, Finding, examine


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
        heal: Relaunch it if it is down. Without this, the run only fails.
        recipe: What to deploy if the service has never been deployed.
        nodes: The nodes of that first deploy. Default: the first free ones.
        credentials: A credentials block. Default: the one named like the cluster, if any.
    """
    with open_run(cluster, credentials) as run:
        this = Round(run.fleet, service)
        try:
            found = examine(run.fleet, service, nodes)
        except PreheatError as error:
            return this.badly("Unchecked", error, "unreachable")

        match found.condition:
            case Condition.HEALTHY:
                Backoff.forgive(found.nodes, service, time.time())
                return this.well(found.condition.value, found.reason)
            case Condition.BUSY | Condition.STOPPED | Condition.LOCKED:
                return this.well(found.condition.value, found.reason)
            case Condition.UNREACHABLE:
                return this.badly(found.condition.value, PreheatError(found.reason), "unreachable")
            case Condition.ABSENT if recipe:
                return _with_backoff(this, found, lambda: _deploy(this, cluster, recipe, nodes, credentials))
            case Condition.DOWN | Condition.INTERRUPTED if heal:
                return _with_backoff(this, found, lambda: _heal(this, found, cluster, credentials))
        return this.badly(found.condition.value, PreheatError(found.reason), "failed")


def _with_backoff(this: Round, found: Finding, remedy: Callable[[], State[str]]) -> State[str]:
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


def _heal(this: Round, found: Finding, cluster: str, credentials: str | None) -> State[str]:
    from preheat.flows.start import start
    from preheat.flows.stop import stop

    if found.stays_stopped:
        stop(this.service, cluster, credentials)
        return this.well(Condition.STOPPED.value, f"{found.reason}, and was undone")
    relaunch = found.condition is Condition.DOWN
    start(this.service, cluster, relaunch, credentials=credentials, seen=found.state.seq)
    return this.well("Healed", f"{found.reason}; it serves again", "healed")
