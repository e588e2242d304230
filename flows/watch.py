"""Follow a service's image tag."""

from datetime import UTC, datetime, timedelta

from prefect import State

from preheat.errors import InputError, PreheatError
from preheat.planning.allocation import may_move
from preheat.rollout.outcome import RunFailed
from preheat.spec.window import Window
from preheat.state.survey import survey
from preheat.tasks.defining import service_flow
from preheat.tasks.reporting.last_look import account_given
from preheat.tasks.reporting.summary import publish_account, sentences
from preheat.tasks.rounds import Round
from preheat.tasks.run import open_run
from preheat.tasks.sighting import failed_update, sight
from preheat.upkeep.alerts import Fault
from preheat.upkeep.digest_watch import Sight, Sighting, WatchMemory

_WHEN_LOCKED = timedelta(minutes=1)
_MOST_PREFETCHES = 5


@service_flow("watch")
def watch(
    service: str,
    cluster: str,
    window: str | None = None,
    timezone: str = "UTC",
    credentials: str | None = None,
) -> State[str]:
    """Ask the registry what the service's tag names now. Prefetch a new digest, and deploy it in the window.

    Args:
        service: The service's name.
        cluster: A cluster block, a cluster file, or `local`.
        window: When it may restart, such as `02:00-05:00` or `Sat,Sun 22:00-04:00`. Default: at any time.
        timezone: The window's time zone.
        credentials: A credentials block. Default: the one named like the cluster, if any.
    """
    hours = _parsed(window, timezone)
    with open_run(cluster, credentials) as run:
        this = Round(run.fleet, service)
        try:
            found = _newest_prefetched(this, cluster, credentials)
        except RunFailed:
            raise
        except PreheatError as error:
            return this.badly("NoAnswer", error, "unreachable", Fault("watch", service))

        if found.sight is Sight.LOCKED:
            this.come_back(datetime.now(UTC) + _WHEN_LOCKED)
        if found.sight is not Sight.NEW:
            return this.well(found.sight.value, found.reason)
        if opens := hours and hours.next_opening(datetime.now(UTC)):
            this.come_back(opens)
            message = f"{found.reason}, which is on the nodes and waits for {opens:%a %H:%M %Z}"
            return this.well("Waiting", message, "update_waiting" if _is_news(this, found) else None)

        # Imported late, as most rounds find nothing to do.
        from preheat.flows.redeploy import redeploy
        from preheat.tasks.rehearsal import STAGE

        try:
            with this.attempting(failed_update(this, found)):
                done = redeploy(service, cluster, found.image, credentials=credentials, seen=found.state.seq)
        except RunFailed as failure:
            if failure.stage == STAGE and failure.outcome.outcome == "refused":
                refused = {"refused": found.digest, "refusal": failure.message}
                WatchMemory.read(found.nodes, service).model_copy(update=refused).write(found.nodes, service)
            raise
        this.mended("update")
        publish_account(account := account_given(done))
        return this.well("Deployed", sentences(found.reason, account.effect))


def _look(this: Round) -> Sighting:
    return sight(this, survey(this.fleet, about=this.service))


def _newest_prefetched(this: Round, cluster: str, credentials: str | None) -> Sighting:
    """It looks again after each prefetch, so no restart is spent on a digest that is already out of date."""
    found = _look(this)
    for _ in range(_MOST_PREFETCHES):
        if found.sight is not Sight.NEW:
            break
        memory = WatchMemory.read(found.nodes, this.service)
        if memory.prefetched == found.digest:
            break
        from preheat.flows.prefetch import prefetch

        assert found.state.current
        elsewhere = may_move(this.fleet.cluster, found.state.current.recipe.recipe)
        nodes = None if elsewhere else [node.name for node in found.nodes]
        with this.attempting(failed_update(this, found)):
            prefetch(
                found.state.current.recipe, cluster, this.service, nodes, found.image, credentials=credentials
            )
        memory.model_copy(update={"prefetched": found.digest}).write(found.nodes, this.service)
        found = _look(this)
    return found


def _is_news(this: Round, found: Sighting) -> bool:
    memory = WatchMemory.read(found.nodes, this.service)
    if memory.announced != found.digest:
        memory.model_copy(update={"announced": found.digest}).write(found.nodes, this.service)
    return memory.announced != found.digest


def _parsed(window: str | None, timezone: str) -> Window | None:
    try:
        return Window.parse(window, timezone) if window else None
    except ValueError as error:
        raise InputError(str(error)) from None
