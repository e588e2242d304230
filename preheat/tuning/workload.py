"""What every trial is measured on: the recipe's benchmark, made fit for the goal."""

from __future__ import annotations

from preheat.bench.workload import shapes_of
from preheat.engines import engine_named
from preheat.engines.tunables import Space
from preheat.errors import InputError
from preheat.planning.topology import divisions
from preheat.spec.gates import Benchmark, Floor, Goodput
from preheat.spec.recipe import Recipe
from preheat.spec.search import Tune
from preheat.tuning.space import with_values

_SHAPE = {"concurrency", "input_len", "output_len", "prefix_len", "requests", "requests_by_concurrency"}
_TIME_LIMIT = 120.0


def workload_for(recipe: Recipe, tune: Tune, space: Space) -> Benchmark:
    own, asked = recipe.benchmark, tune.workload.model_dump(exclude_none=True)
    named = own.model_fields_set | asked.keys()
    fitted = {"enabled": True, "floors": (), "max_regression": 1.0, "goodput": _limits(recipe, tune)}
    busy = engine_named(recipe.engine).tunables.busy_streams
    if tune.goal == "latency":
        fitted["concurrency"] = (min(own.concurrency),)
    elif busy and not named & {"concurrency", "requests", "floors"}:
        fitted["concurrency"] = (*own.concurrency, busy)
    if not named & {*_SHAPE, "time_limit"}:
        fitted["time_limit"] = _TIME_LIMIT
    if "dataset" not in named and _may_speculate(recipe, space):
        fitted["dataset"] = "text"
    if (fitted | asked).get("dataset") == "text":
        # The engines' own tools cannot send it.
        fitted["tool"] = "preheat"
    return Benchmark.model_validate(own.model_dump(exclude_unset=True) | fitted | asked)


def floors_for(recipe: Recipe, workload: Benchmark) -> tuple[Floor, ...]:
    """A floor says nothing of points that the recipe's own benchmark does not measure."""
    own = recipe.benchmark
    if own.dataset != workload.dataset or any(shape not in shapes_of(own) for shape in shapes_of(workload)):
        return ()
    if own.goodput == workload.goodput:
        return own.floors
    return tuple(floor.model_copy(update={"goodput_per_s": None}) for floor in own.floors)


def _limits(recipe: Recipe, tune: Tune) -> Goodput:
    if tune.goal != "goodput" or tune.limits.model_dump(exclude_none=True):
        return tune.limits
    if not recipe.benchmark.goodput.model_dump(exclude_none=True):
        raise InputError(
            "the goal goodput needs a limit that says which requests are good",
            hint="Set ttft_ms, tpot_ms or e2e_ms in [tune.limits].",
        )
    return recipe.benchmark.goodput


def _may_speculate(recipe: Recipe, space: Space) -> bool:
    speculates = engine_named(recipe.engine).tunables.speculates
    tried = (with_values(recipe, {flag: value}) for flag, values in space.items() for value in values)
    return any(speculates(group.structure.flags) for each in (recipe, *tried) for group in divisions(each))
