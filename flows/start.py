"""Start a service's recorded release, or settle a run that was interrupted."""

from preheat.rollout.outcome import Outcome
from preheat.state.records import Outage
from preheat.tasks.defining import service_flow
from preheat.tasks.gateway import revive_gateway
from preheat.tasks.replicas import Replicas
from preheat.tasks.rollback import switching
from preheat.tasks.run import open_run
from preheat.tasks.starting import room_to_start, start_record


@service_flow("start")
def start(
    service: str,
    cluster: str,
    relaunch: bool = False,
    replace: bool = False,
    credentials: str | None = None,
    seen: int | None = None,
    outage: Outage | None = None,
    replica: str | None = None,
) -> Outcome:
    """Start the recorded release after a stop, a crash or a reboot. Settles an interrupted deploy.

    Args:
        service: The service's name.
        cluster: A cluster block, a cluster file, or `local`.
        relaunch: Restart the ranks even if they work.
        replace: Take its nodes back from another service.
        credentials: A credentials block. Default: the one named like the cluster, if any.
        seen: For automation: refuse if the service's record has moved past this sequence number.
        outage: For automation: what was found wrong with it, and when.
        replica: For automation: the one replica to start, by its record's name.
    """
    with (
        open_run(cluster, credentials, service) as run,
        switching(
            run,
            "start",
            lambda surveyed: room_to_start(run, surveyed, replica or service, replace),
            seen,
            replica,
        ) as switch,
    ):
        revive_gateway(run)
        switch.note_outage(outage)
        outcome = start_record(run, switch, relaunch, replace)
        return outcome if replica else Replicas(run, switch, relaunch=relaunch).settle(outcome)
