"""Start a service's recorded release, or settle a run that was interrupted."""

from preheat.rollout import switch
from preheat.rollout.admission import refuse_if_moved_on
from preheat.rollout.outcome import Outcome
from preheat.rollout.recorded import current_release
from preheat.state.survey import Survey
from preheat.tasks.defining import service_flow
from preheat.tasks.lock import locked, recover
from preheat.tasks.recorded import switch_to
from preheat.tasks.rollback import never_left_down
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
) -> Outcome:
    """Start the recorded release after a stop, a crash or a reboot. Settles an interrupted deploy.

    Args:
        service: The service's name.
        cluster: A cluster block, a cluster file, or `local`.
        relaunch: Restart the ranks even if they work.
        replace: Take its nodes back from another service.
        credentials: A credentials block. Default: the one named like the cluster, if any.
        seen: For automation: refuse if the service's record has moved past this sequence number.
    """

    def its_nodes(found: Survey) -> tuple[str, ...]:
        state = found.known(service)
        unfinished = state.journal and (found.runs(state.journal.target) or not state.current)
        return (state.journal.target if state.journal and unfinished else current_release(state)).plan.nodes

    with open_run(cluster, credentials, service) as run, locked(run, "start", its_nodes) as hold:
        refuse_if_moved_on(hold.state(), seen)
        with never_left_down(run, hold):
            journal = hold.state().journal
            if journal and switch.resumable(hold, journal.target.plan.fingerprint):
                return switch_to(run, hold, journal.action, journal.target, replace)
            recover(run, hold)
            release = current_release(hold.state())
            if (hold.state().journal or not relaunch) and still_serving(run, hold):
                return run.conclude("started" if journal else "unchanged", release)
            if relaunch and seen is not None:
                # Automation relaunches only what it has found broken.
                hold.broken.add(release.id)
            return switch_to(run, hold, "start", release, replace)
