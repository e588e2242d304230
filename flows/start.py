"""Start a service's recorded release, or settle a run that was interrupted."""

from preheat.rollout.change import Change
from preheat.rollout.outcome import Outcome
from preheat.rollout.recovery import current_release, to_start
from preheat.state.records import Outage
from preheat.state.survey import Survey
from preheat.tasks.defining import service_flow
from preheat.tasks.delivery import mend_supplies
from preheat.tasks.lock import recover
from preheat.tasks.recorded import switch_to
from preheat.tasks.rollback import switching
from preheat.tasks.run import open_run
from preheat.tasks.switch import still_serving


@service_flow("start")
def start(
    service: str,
    cluster: str,
    relaunch: bool = False,
    replace: bool = False,
    credentials: str | None = None,
    seen: int | None = None,
    outage: Outage | None = None,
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
    """

    def change_for(surveyed: Survey) -> Change:
        return Change(*to_start(surveyed.known(service), surveyed.units))

    with (
        open_run(cluster, credentials, service) as run,
        switching(run, "start", lambda surveyed: change_for(surveyed).target.plan.nodes, seen) as switch,
    ):
        switch.note_outage(outage)
        undone = recover(run, switch, change_for(switch.hold.surveyed).target.plan)
        if (undone or not relaunch) and still_serving(run, switch):
            release = current_release(switch.state)
            mend_supplies(run, switch.hold, release)
            return run.conclude("started" if undone else "unchanged", release)
        return switch_to(run, switch, change_for(switch.hold.surveyed), replace)
