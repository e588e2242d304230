"""Deploy a recipe: the main job."""

from preheat.placement.request import Request, recipe_from
from preheat.preflight.preview import refuse_offline
from preheat.rollout import switch
from preheat.rollout.admission import refuse_if_moved_on
from preheat.rollout.attempts import Boot
from preheat.rollout.claim import Claim, nodes_for
from preheat.rollout.outcome import Outcome
from preheat.spec.sources import LoadedRecipe
from preheat.state.records import Release
from preheat.tasks.boot import benchmark, bring_up
from preheat.tasks.defining import service_flow
from preheat.tasks.delivery import deliver, inherit_cache, mend_weights
from preheat.tasks.lock import locked, recover
from preheat.tasks.pins import pin_and_plan
from preheat.tasks.preflight import preflight
from preheat.tasks.rollback import never_left_down
from preheat.tasks.run import Run, open_run
from preheat.tasks.switch import record, still_serving, stop_old


def put_in_service(run: Run, request: Request, seen: int | None = None) -> Outcome:
    refuse_offline(run.fleet.cluster, request)
    with locked(run, "deploy", lambda found: nodes_for(run.fleet, request, found)) as hold:
        refuse_if_moved_on(hold.state(), seen)
        with never_left_down(run, hold):
            draft = pin_and_plan(run, request, hold.wanted, hold.seen)
            recover(run, hold, heading_for=draft.plan.fingerprint)
            old = hold.state().current

            same = old and old.plan.fingerprint == draft.plan.fingerprint
            if same and not request.force and still_serving(run, hold):
                mend_weights(run, draft)
                return run.conclude("unchanged", switch.retune(hold, draft.plan, request.recipe))

            claim = Claim(hold, request, draft)
            preflight(run, claim.checks(), hold.wanted)
            deliver(run, draft, request.recipe)
            claim.require_way_back()
            release = Release.of(draft.plan, draft.pins, request.recipe)
            inherited = inherit_cache(run, release, old)

            stop_old(run, hold, "deploy", release, claim.others, claim.foreign)
            boot = Boot(hold, release, inherited=inherited)
            warmed = bring_up(run, boot)
            measured = benchmark(run, boot, old) if request.bench else None
            downtime = record(run, boot, "deployed")
        return run.conclude(
            "deployed",
            release,
            downtime_s=downtime,
            warmup=warmed.model_dump(mode="json"),
            benchmark=measured and measured.model_dump(mode="json"),
        )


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
) -> Outcome:
    """Put a recipe into service. If it fails a gate, the previous release is restored.

    Args:
        recipe: A catalogue name, or a recipe's file or folder.
        cluster: A cluster block, a cluster file, or `local`.
        service: The service's name. Default: the recipe's folder or file stem.
        nodes: The nodes to use. Default: the service's own, else the first free ones.
        image: An image to use in place of the recipe's.
        set: KEY=VALUE overrides of recipe keys or engine flags, such as `max-num-seqs=16`.
        env: NAME=VALUE variables for every rank. Not for secrets: run parameters are stored.
        update_model: Take the model's newest commit, not the one in service.
        replace: Take nodes from another service, and give them back on failure.
        takeover: Containers of another launcher to stop, and to start again on failure.
        force: Relaunch an unchanged service, or try a rejected digest.
        no_bench: Skip the benchmark and its gate.
        credentials: A credentials block. Default: the one named like the cluster, if any.
    """
    request = Request(
        recipe_from(recipe, set or (), env or (), image),
        service=service,
        nodes=tuple(nodes) if nodes else None,
        update_model=update_model,
        replace=replace,
        takeover=tuple(takeover or ()),
        force=force,
        bench=not no_bench,
    )
    with open_run(cluster, credentials, request.name) as run:
        return put_in_service(run, request)
