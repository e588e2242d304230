"""Stop a service on purpose."""

from preheat.rollout.outcome import Outcome
from preheat.rollout.stopping import nodes_to_stop_on, stop_service
from preheat.rollout.switch import Switch
from preheat.tasks.defining import service_flow, stage_task
from preheat.tasks.lock import locked
from preheat.tasks.run import Run, open_run


@stage_task("drain and stop")
def _stop(run: Run, switch: Switch) -> None:
    with run.timed("stop") as report:
        stop_service(switch, report)


@service_flow("stop")
def stop(service: str, cluster: str, credentials: str | None = None) -> Outcome:
    """Drain a service and stop its ranks. Its release stays recorded, and supervision leaves it stopped.

    Args:
        service: The service's name.
        cluster: A cluster block, a cluster file, or `local`.
        credentials: A credentials block. Default: the one named like the cluster, if any.
    """
    with (
        open_run(cluster, credentials, service) as run,
        locked(run, "stop", lambda surveyed: nodes_to_stop_on(surveyed, service)) as hold,
    ):
        _stop(run, Switch(hold))
        return run.conclude("stopped")
