"""Go back to a service's previous release."""

from preheat.rollout.outcome import Outcome
from preheat.rollout.recorded import previous_release
from preheat.state.survey import Survey
from preheat.tasks.defining import service_flow
from preheat.tasks.lock import locked, recover
from preheat.tasks.recorded import switch_to
from preheat.tasks.rollback import never_left_down
from preheat.tasks.run import open_run
from preheat.tasks.switch import still_serving


@service_flow("rollback")
def rollback(service: str, cluster: str, replace: bool = False, credentials: str | None = None) -> Outcome:
    """Put the previous release back, from its record. If it fails a gate, the present one is restored.

    Args:
        service: The service's name.
        cluster: A cluster block, a cluster file, or `local`.
        replace: Take that release's nodes back from another service.
        credentials: A credentials block. Default: the one named like the cluster, if any.
    """

    def its_nodes(found: Survey) -> tuple[str, ...]:
        state = found.known(service)
        interrupted = state.journal and state.journal.action == "deploy"
        return (state.serving if interrupted and state.serving else previous_release(state)).plan.nodes

    with open_run(cluster, credentials, service) as run, locked(run, "rollback", its_nodes) as hold:
        state = hold.state()
        with never_left_down(run, hold):
            # The step back from an interrupted deploy is the release that it was to replace.
            if state.journal and state.journal.action == "deploy" and state.serving:
                recover(run, hold)
                still_serving(run, hold)
                return run.conclude("rolled_back", state.serving)
            release = previous_release(state)
            recover(run, hold, heading_for=release.plan.fingerprint)
            return switch_to(run, hold, "rollback", release, replace)
