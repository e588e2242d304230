"""Stop a service on purpose."""

from preheat.errors import PreheatError
from preheat.rollout.outcome import Outcome
from preheat.rollout.stopping import close_routes, nodes_to_stop_on
from preheat.rollout.switch import Switch
from preheat.tasks.defining import service_flow
from preheat.tasks.lock import locked
from preheat.tasks.replicas import Replicas, drain_and_stop
from preheat.tasks.run import open_run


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
        first = Switch(hold)
        close_routes(hold, run.reporter("route"))
        try:
            drain_and_stop(run, first)
        except PreheatError:
            Replicas(run, first).stop_surplus()
            raise
        for failure in Replicas(run, first).stop_surplus():
            raise PreheatError(failure.message, node=failure.node, hint=failure.hint, stage=failure.stage)
        return run.conclude("stopped")
