"""Deploy a service's recorded recipe with a new image, and change nothing else."""

from preheat.flows.deploy import put_in_service
from preheat.placement.request import Request, recipe_from
from preheat.planning.allocation import may_move
from preheat.rollout.outcome import Outcome
from preheat.rollout.recovery import current_release
from preheat.state.survey import survey
from preheat.tasks.defining import service_flow
from preheat.tasks.run import open_run


@service_flow("redeploy")
def redeploy(
    service: str,
    cluster: str,
    image: str | None = None,
    force: bool = False,
    credentials: str | None = None,
    seen: int | None = None,
    accept_drift: bool = False,
) -> Outcome:
    """Move a service to the image that its tag names now. It keeps its recipe, model commit and key.

    Args:
        service: The service's name.
        cluster: A cluster block, a cluster file, or `local`.
        image: Another image. One such as `repo:tag@sha256:…` is a pin. Default: the recorded recipe's.
        force: Relaunch an unchanged service, or try a rejected digest.
        credentials: A credentials block. Default: the one named like the cluster, if any.
        seen: For automation: refuse if the service's record has moved past this sequence number.
        accept_drift: Make this release the reference, however far its answers have moved.
    """
    with open_run(cluster, credentials, service) as run:
        state = survey(run.fleet, about=service).known(service)
        current = current_release(state)
        # The watch names the digest that it saw, and goes on following the tag. From anyone else it is a pin.
        same_tag = (
            seen is not None and image and image.partition("@")[0] == current.recipe.recipe.docker_image
        )
        request = Request(
            current.recipe if same_tag else recipe_from(current.recipe, image=image),
            service=service,
            nodes=None if may_move(run.fleet.cluster, current.recipe.recipe) else current.plan.nodes,
            force=force,
            image_only=True,
            keep_key=True,
            accept_drift=accept_drift,
            pinned_image=image if same_tag else None,
        )
        return put_in_service(run, request, state.seq if seen is None else seen)
