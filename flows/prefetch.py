"""Put a recipe's weights and image on its nodes, and launch nothing."""

from preheat.placement.likely import worth_filling
from preheat.placement.request import Request, recipe_from
from preheat.preflight.checklist import Preflight
from preheat.preflight.preview import Preview, refuse_offline
from preheat.rollout.outcome import Outcome
from preheat.server.stored import find_cluster
from preheat.spec.loading import LoadedRecipe
from preheat.state.api_key import with_keys
from preheat.state.records import Release
from preheat.state.survey import survey
from preheat.supply.prefetched import note_prefetch
from preheat.tasks.defining import service_flow
from preheat.tasks.delivery import deliver
from preheat.tasks.pins import pin_and_plan
from preheat.tasks.preflight import preflight
from preheat.tasks.run import Run, open_run


@service_flow("prefetch")
def prefetch(
    recipe: str | LoadedRecipe,
    cluster: str,
    service: str | None = None,
    nodes: list[str] | None = None,
    image: str | None = None,
    set: list[str] | None = None,
    update_model: bool = False,
    verify: bool = False,
    credentials: str | None = None,
    env: list[str] | None = None,
) -> Outcome:
    """Fetch a recipe's weights, image and mods ahead of a deploy. What serves now is not disturbed.

    Args:
        recipe: A catalogue name, SOURCE/NAME, or a recipe's file or folder.
        cluster: A cluster block, a cluster file, or `local`.
        service: The service's name. Default: the recipe's folder or file stem.
        nodes: The nodes to fill. Default: those that a deploy would use.
        image: An image to use in place of the recipe's.
        set: KEY=VALUE overrides of recipe keys or engine flags.
        update_model: Take the model's newest commit, not the one in service.
        verify: Hash every weight file again.
        credentials: A credentials block. Default: the one named like the cluster, if any.
        env: NAME=VALUE variables of the deploy to come. Not for secrets: run parameters are stored.
    """
    loaded = recipe_from(recipe, set or (), env or (), image, lambda: find_cluster(cluster))
    request = Request(loaded, service, tuple(nodes) if nodes else None, update_model, force=True)
    with open_run(cluster, credentials, request.name) as run:
        refuse_offline(run.fleet.cluster, request)
        surveyed = with_keys(
            run.fleet, survey(run.fleet, about=request.name, needed=nodes or ()), request.name
        )
        places = worth_filling(run.fleet, request, surveyed, run.reporter("pins"))
        first = places[0]
        draft = pin_and_plan(run, request, first.nodes, surveyed, launching=False, allocation=first)
        for allocation in places:
            draft.move_to(allocation)
            _fill(run, draft, verify)
        return run.conclude("prefetched", image_digest=draft.pins.image.digest if draft.pins.image else None)


def _fill(run: Run, draft: Preview, verify: bool) -> None:
    loaded, nodes = draft.request.recipe, draft.plan.nodes
    serving = draft.surveyed.serving_nodes
    checks = Preflight(
        run.fleet, draft.plan, draft.pins, loaded, draft.inspections, (), serving, launching=False
    )
    preflight(run, checks, nodes)
    note_prefetch(run.fleet.nodes(nodes), Release.of(draft.plan, draft.pins, loaded))
    deliver(run, draft, loaded, verify=verify)
