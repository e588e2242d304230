"""Deploy a recipe: the main job."""

import dataclasses
from collections.abc import Sequence

from preheat.gates.protocol import Gate
from preheat.placement.request import Request, recipe_from, refuse_two_images
from preheat.planning.allocation import allocation_of
from preheat.preflight.checklist import Preflight
from preheat.preflight.preview import Preview, refuse_offline
from preheat.progress import Progress
from preheat.rollout.admission import refuse_taken_names
from preheat.rollout.change import cautions
from preheat.rollout.claim import Claim, allocation_for
from preheat.rollout.outcome import Outcome
from preheat.rollout.switch import Switch
from preheat.server.stored import find_cluster
from preheat.spec.loading import LoadedRecipe
from preheat.tasks.boot import ALL_GATES, UNMEASURED_GATES
from preheat.tasks.defining import service_flow
from preheat.tasks.delivery import deliver, inherit_cache, mend_supplies, mend_weights
from preheat.tasks.gateway import open_gateway
from preheat.tasks.lock import recover
from preheat.tasks.pins import move_plan, pin_and_plan
from preheat.tasks.quality import check_unchanged, with_reference
from preheat.tasks.rehearsal import rehearse
from preheat.tasks.replicas import Replicas, way_back_of
from preheat.tasks.rollback import switching
from preheat.tasks.room import Room
from preheat.tasks.run import Run, open_run
from preheat.tasks.switch import carry_out, still_serving


def put_in_service(run: Run, request: Request, seen: int | None = None) -> Outcome:
    request = request.for_replicas
    refuse_offline(run.fleet.cluster, request)
    gates = ALL_GATES if request.bench else UNMEASURED_GATES
    with switching(
        run, "deploy", lambda surveyed: allocation_for(run.fleet, request, surveyed), seen
    ) as switch:
        hold, before = switch.hold, way_back_of(switch) or switch.state
        draft = pin_and_plan(run, request, hold.wanted, hold.surveyed, allocation=hold.allocation)
        open_gateway(run, hold.surveyed)
        outcome = _change_first_replica(run, switch, request, draft, gates)
        return Replicas(run, switch, request, gates).follow(outcome, before)


def _change_first_replica(
    run: Run, switch: Switch, request: Request, draft: Preview, gates: Sequence[Gate]
) -> Outcome:
    hold, before = switch.hold, switch.state
    same = before.current is not None and before.current.plan.launches_as(draft.plan)
    room = Room(run, hold, request, allocation_of(draft.plan), overlap=request.force or not same)
    move_plan(run, draft, request, hold.surveyed, room.allocation)
    recover(run, switch, draft.plan)

    if same and not request.force and still_serving(run, switch):
        refuse_taken_names(run.fleet.cluster, hold.surveyed, draft.plan, draft.recipe.recipe, ())
        mend_weights(run, draft)
        release = switch.retune(draft.plan, draft.recipe, draft.pins.models)
        for said in cautions(run.fleet.cluster, before.serving, release):
            run.reporter("route")(Progress(said, warning=True))
        mend_supplies(run, hold, release)
        quality = check_unchanged(run, hold.surveyed, release, request.accept_drift)
        return run.conclude("unchanged", release, quality=quality)

    def claimed() -> tuple[Claim, Preflight]:
        move_plan(run, draft, request, hold.surveyed, room.allocation)
        claim = Claim(hold, request, draft, room.beside)
        return claim, claim.checks()

    claim = room.checked(claimed)
    deliver(run, draft, draft.recipe)
    claim.require_way_back()
    change = claim.change()
    run.aim_at(change.target)
    rehearse(run, hold, change)
    inherited = inherit_cache(run, change.target, before.current)
    target = with_reference(run, hold.surveyed, switch.state, change.target, request.accept_drift)
    change = dataclasses.replace(
        change, target=target, inherited_cache=inherited, as_before=before if same else None
    )
    return carry_out(run, switch, change, gates)


@service_flow("deploy")
def deploy(
    recipe: str | LoadedRecipe,
    cluster: str,
    service: str | None = None,
    nodes: list[str] | None = None,
    image: str | None = None,
    set: list[str] | None = None,
    env: list[str] | None = None,
    update_model: bool = False,
    replace: bool = False,
    takeover: list[str] | None = None,
    force: bool = False,
    no_bench: bool = False,
    credentials: str | None = None,
    keep_image: bool = False,
    change_key: bool = False,
    accept_drift: bool = False,
) -> Outcome:
    """Put a recipe into service. If it fails a gate, the previous release is restored.

    Args:
        recipe: A catalogue name, SOURCE/NAME, or a recipe's file or folder.
        cluster: A cluster block, a cluster file, or `local`.
        service: The service's name. Default: the recipe's folder or file stem.
        nodes: The nodes to use, or for replicas to choose from. Default: the service's own, else free ones.
        image: An image to use in place of the recipe's.
        set: KEY=VALUE overrides of recipe keys or engine flags, such as `max-num-seqs=16`.
        env: NAME=VALUE variables for every rank. Not for secrets: run parameters are stored.
        update_model: Take the model's newest commit, not the one in service.
        replace: Take nodes from another service, and give them back on failure.
        takeover: Containers of another launcher to stop, and to start again on failure.
        force: Relaunch an unchanged service, or try a rejected digest.
        no_bench: Skip the benchmark and its gate.
        credentials: A credentials block. Default: the one named like the cluster, if any.
        keep_image: Stay on the image in service, whatever its tag names now.
        change_key: Take the API key that the server's environment or the block has now, not the service's.
        accept_drift: Make this release the reference, however far its answers have moved.
    """
    refuse_two_images(image, keep_image)
    request = Request(
        recipe_from(recipe, set or (), env or (), image, lambda: find_cluster(cluster)),
        service=service,
        nodes=tuple(nodes) if nodes else None,
        update_model=update_model,
        replace=replace,
        takeover=tuple(takeover or ()),
        force=force,
        bench=not no_bench,
        keep_image=keep_image,
        accept_drift=accept_drift,
    )
    with open_run(cluster, credentials, request.name) as run:
        return put_in_service(run, dataclasses.replace(request, keep_key=run.is_served and not change_key))
