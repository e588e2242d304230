"""`preheat deploy` and `preheat prefetch`."""

import os
from typing import Annotated, Any

from cyclopts import Parameter

from preheat.cli import options
from preheat.cli.output import err, out, print_json, print_warning
from preheat.cli.running import report_outcome, run_flow
from preheat.placement.request import Request
from preheat.preflight.preview import refuse_offline
from preheat.server.choice import ensure_server
from preheat.server.stored import find_cluster
from preheat.spec.sources import LoadedRecipe, load_recipe


def deploy(
    recipe: options.RecipeArgument,
    /,
    *,
    cluster: options.ClusterOption,
    name: options.NameOption = None,
    nodes: options.NodesOption = None,
    image: options.ImageOption = None,
    set: options.SetOption = None,
    env: options.EnvOption = None,
    update_model: options.UpdateModelOption = False,
    replace: options.ReplaceOption = False,
    takeover: options.TakeoverOption = None,
    force: options.ForceOption = False,
    no_bench: options.NoBenchOption = False,
    detach: Annotated[bool, Parameter(help="Hand the run to `preheat serve`, and return at once.")] = False,
    json: options.JsonOption = False,
) -> int:
    """Put a recipe into service, or leave the previous release serving."""
    loaded = load_recipe(recipe, sets=set or (), env=env or (), image=image)
    _refuse_early(loaded, cluster, name, nodes)
    choices: dict[str, Any] = {
        "service": name,
        "nodes": options.node_names(nodes),
        "update_model": update_model,
        "replace": replace,
        "takeover": takeover,
        "force": force,
        "no_bench": no_bench,
    }
    if detach:
        return _detach(loaded, cluster, choices, json)
    outcome = run_flow(
        "deploy", recipe=_whole(recipe), cluster=_whole(cluster), image=image, set=set, env=env, **choices
    )
    return report_outcome(outcome, cluster, json)


def prefetch(
    recipe: options.RecipeArgument,
    /,
    *,
    cluster: options.ClusterOption,
    name: options.NameOption = None,
    nodes: options.NodesOption = None,
    image: options.ImageOption = None,
    set: options.SetOption = None,
    update_model: options.UpdateModelOption = False,
    verify: Annotated[bool, Parameter(help="Hash every weight file again.")] = False,
    json: options.JsonOption = False,
) -> int:
    """Put a recipe's weights and image on its nodes. What serves now is not disturbed."""
    _refuse_early(load_recipe(recipe, sets=set or (), image=image), cluster, name, nodes)
    outcome = run_flow(
        "prefetch",
        recipe=_whole(recipe),
        cluster=_whole(cluster),
        service=name,
        nodes=options.node_names(nodes),
        image=image,
        set=set,
        update_model=update_model,
        verify=verify,
    )
    return report_outcome(outcome, cluster, json)


def _refuse_early(loaded: LoadedRecipe, cluster: str, name: str | None, nodes: str | None) -> None:
    """A mistake in a file should not wait for a Prefect server to start."""
    names = options.node_names(nodes)
    refuse_offline(find_cluster(cluster), Request(loaded, name, None if names is None else tuple(names)))


def _whole(ref: str) -> str:
    """A run's parameters should mean the same in any working folder."""
    is_file = ref != "local" and (os.path.isfile(ref) or os.path.isfile(os.path.join(ref, "recipe.toml")))
    return os.path.abspath(ref) if is_file else ref


def _detach(loaded: LoadedRecipe, cluster: str, choices: dict[str, Any], json: bool) -> int:
    from preheat.deployments.detach import hand_over

    for warning in loaded.warnings:
        print_warning(warning)
    link = hand_over(ensure_server(err.print), recipe=loaded, cluster=cluster, options=choices)
    (err if json else out).print(f"handed over: {link}")
    if json:
        print_json({"outcome": "detached", "service": choices["service"] or loaded.service, "run_url": link})
    return 0
