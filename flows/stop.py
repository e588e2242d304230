"""Stop a service on purpose."""

from preheat.rollout.outcome import Outcome
from preheat.rollout.undo import stop_service
from preheat.state.hold import Hold
from preheat.state.survey import Survey
from preheat.tasks.defining import service_flow, stage_task
from preheat.tasks.lock import locked
from preheat.tasks.run import Run, open_run


@stage_task("drain and stop")
def _stop(run: Run, hold: Hold) -> None:
    with run.timed("stop") as report:
        stop_service(hold, report)


@service_flow("stop")
def stop(service: str, cluster: str, credentials: str | None = None) -> Outcome:
    """Drain a service and stop its ranks. Its release stays recorded, and supervision leaves it stopped.

    Args:
        service: The service's name.
        cluster: A cluster block, a cluster file, or `local`.
        credentials: A credentials block. Default: the one named like the cluster, if any.
    """

    def only_its_own(found: Survey) -> list[str]:
        """It wants no node in particular, so one that is down does not stand in the way."""
        found.known(service)
        return []

    with open_run(cluster, credentials, service) as run, locked(run, "stop", only_its_own) as hold:
        _stop(run, hold)
        return run.conclude("stopped")
