"""A release as named settings, in the words of its recipe, so that two can be compared one by one."""

from __future__ import annotations

import json
import shlex
import string
from collections.abc import Iterable, Iterator, Mapping

from pydantic import BaseModel

from preheat.planning.allocation import allocation_of
from preheat.planning.plan import VISIBLE, Plan, RankSpec
from preheat.planning.storage import JIT
from preheat.planning.topology import Division, divisions, shared_structure
from preheat.spec.flags import Flag, Flags
from preheat.spec.loading import LoadedRecipe
from preheat.spec.recipe import Recipe
from preheat.spec.values import Env, Reference
from preheat.spec.vocabulary import vocabulary_of
from preheat.state.records import Release

Settings = dict[str, str]

_TABLES = ("boot", "warmup", "quality", "benchmark", "cache", "rollout", "tune")
_NOTES = ("name", "description", "source", "files_from", "parent_model", "verified")


def flags_of(recipe: Recipe) -> Settings:
    """Those that the recipe writes, whatever their spelling. The launcher's own follow from the rest."""
    found = agreed({each.name or "": _of_division(each) for each in divisions(recipe)})
    if not recipe.prefill:
        return found
    routed = Flags.parse(recipe.router.args if recipe.router else ())
    return found | {f"router {name}": value for name, value in named_flags(routed).items()}


def named_flags(flags: Iterable[Flag]) -> Settings:
    """A flag that is given twice has both its values."""
    found: dict[str, list[str]] = {}
    for flag in (flag for flag in flags if flag.spelling):
        found.setdefault(f"--{flag.name}", []).append(" ".join(flag.values) if flag.values else "on")
    return {name: ", ".join(values) for name, values in found.items()}


def _of_division(division: Division) -> Settings:
    structure = division.structure
    sizes = {"tensor_parallel_size": structure.tensor or 1, "pipeline_parallel_size": structure.pipeline or 1}
    return in_words(sizes) | named_flags(structure.flags.without("model", "revision"))


def written_env(recipe: Recipe) -> set[str]:
    """The names, among those of `env_of`, that the recipe sets itself."""
    routed = recipe.router.env if recipe.router else {}
    own = {f"env {name}" for each in divisions(recipe) for name in each.env}
    return own | {f"router env {name}" for name in routed}


def env_of(release: Release) -> Settings:
    """What the first rank of each group is given, which includes the cluster file's `[env]`."""
    recipe, heads = release.recipe.recipe, [rank for rank in release.plan.ranks if rank.is_head]
    written = {each.name: each.env for each in divisions(recipe)}
    engines = {
        rank.group or "": _variables(rank, written.get(rank.group, recipe.env), "env")
        for rank in heads
        if rank.role != "router"
    }
    found = agreed(engines)
    for router in (rank for rank in heads if rank.role == "router"):
        found |= _variables(router, recipe.router.env if recipe.router else {}, "router env")
    return found


def _variables(rank: RankSpec, written: Env, label: str) -> Settings:
    values = rank.env | {name: f"the secret {secret}" for name, secret in rank.secret_env.items()}
    for name, value in written.items():
        if isinstance(value, Reference) and value.field:
            values[name] = f"from {value.field}"
    return {f"{label} {name}": value for name, value in values.items()}


def derived_env(plan: Plan) -> Iterator[str]:
    """The variables that follow from its place, its image or its key."""
    yield from (*VISIBLE, "CUDA_DEVICE_ORDER", "HF_HOME", "HF_HUB_OFFLINE")
    yield from vocabulary_of(plan.engine).credentials
    addresses = {layout.fabric_ip for layout in plan.layouts}
    for rank in plan.ranks:
        caches = (JIT, plan.layout(rank.node).jit_cache)
        yield from rank.detected_env
        yield from (
            name for name, value in rank.env.items() if value in addresses or value.startswith(caches)
        )


def container_of(release: Release) -> Settings:
    recipe, options = release.recipe.recipe, release.plan.ranks[0].options
    mounts = {
        f"mount {mount.container}": mount.host + ", read-only" * mount.read_only
        for mount in recipe.extra_mounts
    }
    keys = {
        "entrypoint": recipe.entrypoint and shlex.join(recipe.entrypoint),
        "model_mount": recipe.model_mount,
        "gpu_memory_gb": recipe.gpu_memory_gb,
        "disaggregation": recipe.disaggregation,
    }
    if release.plan.runtime == "docker":
        docker = options.model_dump(exclude={"gpus", "shm_size", "ipc"}) | {"ipc": recipe.docker.ipc}
        keys |= {"shm_size": recipe.shm_size} | {f"docker.{key}": value for key, value in docker.items()}
    return in_words(keys) | mounts


def listening_of(release: Release, behind_gateway: bool) -> Settings:
    """Behind a gateway the port is chosen anew for each release, and no client knows it."""
    plan, structure = release.plan, shared_structure(release.recipe.recipe)
    port = structure.port if behind_gateway else plan.api_rank.ports[0]
    way = "through the gateway" if is_behind_gateway(plan) else "directly"
    return in_words({"host": structure.host or "0.0.0.0", "port": port, "clients connect": way})


def is_behind_gateway(plan: Plan) -> bool:
    return allocation_of(plan).shares[0].address is not None


def gpus_of(plan: Plan) -> str:
    each = [",".join(map(str, share.gpus)) if share.gpus else "all" for share in allocation_of(plan).shares]
    return each[0] if len(set(each)) == 1 else "; ".join(each)


def unlaunched_of(loaded: LoadedRecipe) -> Settings:
    """What a service takes up without a relaunch."""
    keys = {key: getattr(loaded.recipe, key) for key in ("replicas", "aliases", *_TABLES, *_NOTES)}
    return in_words(keys)


def agreed(groups: Mapping[str, Settings]) -> Settings:
    """One value where all the groups have the same, and else each group's own."""
    found = {}
    for name in dict.fromkeys(name for settings in groups.values() for name in settings):
        own = {group: settings[name] for group, settings in groups.items() if name in settings}
        alike = len(own) == len(groups) and len(set(own.values())) == 1
        found[name] = own.popitem()[1] if alike else _by_group(own)
    return found


def _by_group(values: Mapping[str, str]) -> str:
    """`decode` speaks for its replicas, `decode2` and so on, so that their number changes no value."""
    first: dict[tuple[str, str], str] = {}
    for group, value in values.items():
        first.setdefault((group.rstrip(string.digits), value), f"{value} on {group}")
    return ", ".join(first.values())


def in_words(values: Mapping[str, object]) -> Settings:
    """A table's keys get dotted names. What is unset or empty is left out."""
    found: Settings = {}
    for name, value in values.items():
        if isinstance(value, BaseModel | dict):
            found |= in_words({f"{name}.{key}": each for key, each in dict(value).items()})
        elif value not in (None, (), []):
            found[name] = _text(value)
    return found


def _text(value: object) -> str:
    if isinstance(value, tuple | list):
        return ", ".join(map(_text, value))
    if isinstance(value, BaseModel):
        return value.model_dump_json(exclude_defaults=True)
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return value if isinstance(value, str) else json.dumps(value, default=str)
