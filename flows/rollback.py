"""Go back to a service's previous release, or to an earlier one."""

import dataclasses

from preheat.placement.request import Request
from preheat.planning.allocation import Allocation
from preheat.progress import Progress
from preheat.rollout.change import Change
from preheat.rollout.earlier import Earlier
from preheat.rollout.outcome import Outcome
from preheat.rollout.placing import placed, room_for
from preheat.rollout.recorded import under_the_key_of
from preheat.rollout.recovery import current_release, previous_release, to_roll_back_to
from preheat.rollout.switch import Switch
from preheat.state.survey import Survey
from preheat.tasks.boot import BOOT_GATES
from preheat.tasks.defining import service_flow
from preheat.tasks.gateway import revive_gateway
from preheat.tasks.lock import recover
from preheat.tasks.recorded import switch_to
from preheat.tasks.replicas import Replicas
from preheat.tasks.rollback import switching
from preheat.tasks.run import Run, open_run
from preheat.tasks.switch import still_serving


@service_flow("rollback")
def rollback(
    service: str,
    cluster: str,
    replace: bool = False,
    credentials: str | None = None,
    force: bool = False,
    seen: int | None = None,
    because: str | None = None,
    to: str | None = None,
) -> Outcome:
    """Put an earlier release back, from its record. If it fails a gate, the present one is restored.

    Args:
        service: The service's name.
        cluster: A cluster block, a cluster file, or `local`.
        replace: Take that release's nodes back from another service.
        credentials: A credentials block. Default: the one named like the cluster, if any.
        force: Go on even if the present release could not be restored.
        seen: For automation: refuse if the service's record has moved past this sequence number.
        because: For automation: why the present release cannot be started, so that it is not tried again.
        to: A release in the service's history, by the start of its id or image digest. Default: the previous.
    """
    with open_run(cluster, credentials, service) as run:
        earlier = Earlier(run.fleet, service, to) if to and to.strip() else None
        previous = previous_release if because else to_roll_back_to

        def its_room(surveyed: Survey) -> Allocation:
            if earlier:
                return earlier.room(surveyed, replace)
            release = previous(surveyed.known(service))
            return room_for(run.fleet, surveyed, release, Request(release.recipe, service, replace=replace))

        with switching(run, "heal" if because else "rollback", its_room, seen) as switch:
            revive_gateway(run)
            hold = switch.hold
            target = earlier.placed(hold.surveyed, hold.allocation) if earlier else previous(switch.state)
            passed_over = earlier.rejections(hold.surveyed) if earlier else {}
            outcome = _roll_back(run, switch, Change("rollback", target, because=because), replace, force)
            switch.reject(passed_over)
            # A replica that cannot follow is no reason to return the others to what is being left.
            return Replicas(run, switch, gates=BOOT_GATES).follow(outcome, None)


def _roll_back(run: Run, switch: Switch, change: Change, replace: bool, force: bool) -> Outcome:
    release, current = change.target, current_release(switch.state)
    if release.launch == current.launch:
        recover(run, switch, None)
        still_serving(run, switch)
        return run.conclude("rolled_back", release)
    if why := switch.state.rejected.get(str(release.image_digest)):
        said = f"the image of release {release.id} was rejected, and is tried again: {why.reason}"
        run.reporter("pins")(Progress(said, warning=True))
    release = under_the_key_of(current, placed(run.fleet, release, switch.hold.allocation), run.fleet)
    recover(run, switch, release.plan)
    return switch_to(run, switch, dataclasses.replace(change, target=release), replace, force)
