"""A serve file's services, with their recipes and clusters found and checked."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from preheat.errors import InputError
from preheat.planning.names import slug
from preheat.server.stored import as_block_name, find_cluster
from preheat.spec.cluster import LOCAL, Cluster
from preheat.spec.finding import despite_a_folder, in_a_source
from preheat.spec.hours import Hours, coincide
from preheat.spec.loading import LoadedRecipe, load_recipe
from preheat.spec.reading import read_toml, validated
from preheat.spec.serve_file import ServeFile, Service
from preheat.spec.service_overrides import as_arguments

_UNSUPERVISED_S = 300


@dataclass(frozen=True)
class Listed:
    entry: Service
    service: str
    recipe: str
    """An absolute path or a catalogue name."""
    image: str | None
    cluster: Cluster
    cluster_ref: str
    """What a deployment is given: a block's name wherever there can be one."""
    stores_cluster: bool
    loaded: LoadedRecipe | None = None
    """With the entry's `set`, `env` and `image`."""
    hours: Hours | None = None

    @property
    def label(self) -> str:
        return f"{slug(self.service)}@{slug(self.cluster.name)}"

    @property
    def check_s(self) -> float:
        """How often it is checked, or 0. A service with hours is, to make up for an edge that was missed."""
        return self.entry.supervise or (_UNSUPERVISED_S if self.hours else 0)

    @property
    def overrides(self) -> dict[str, Any]:
        """A flow's `set`, `env` and `image`, of those that the entry has."""
        given = {**as_arguments(self.entry.set, self.entry.env), "image": self.entry.image}
        return {name: value for name, value in given.items() if value}


def read_serve_file(path: Path) -> ServeFile:
    return validated(ServeFile, read_toml(path)[0], path)


def services_of(config: ServeFile, path: Path) -> list[Listed]:
    found: list[Listed] = []
    for number, entry in enumerate(config.services, 1):
        try:
            listed = _listed(entry, folder_of(path), config.timezone)
            _check_against(listed, found)
        except InputError as error:
            raise InputError(f"{path}: services[{number}]: {error.message}", hint=error.hint) from None
        found.append(listed)
    return found


def folder_of(path: Path) -> Path:
    return Path(os.path.abspath(path)).parent


def beside(folder: Path, ref: str) -> str:
    path = folder / os.path.expanduser(ref)
    is_path = (
        "/" in ref or ref.endswith(".toml") or os.path.isfile(path) or os.path.isfile(path / "recipe.toml")
    )
    return os.path.normpath(path) if is_path else ref


def _listed(entry: Service, folder: Path, zone: str) -> Listed:
    recipe, cluster_ref = _recipe_ref(folder, entry.recipe), beside(folder, entry.cluster)
    loaded = _loaded(entry, recipe, cluster_ref)
    cluster = find_cluster(cluster_ref)
    for node in entry.nodes or ():
        cluster.node(node)
    if entry.watch and (loaded.recipe.docker_image_dir or cluster.runtime != "docker"):
        raise InputError("watch: this service runs no image from a registry", hint="Remove the key.")
    block = as_block_name(cluster.name)
    stores = os.path.isfile(cluster_ref) and block not in ("", LOCAL)
    return Listed(
        entry=entry,
        service=entry.name or loaded.service,
        recipe=recipe,
        image=loaded.recipe.docker_image,
        cluster=cluster,
        cluster_ref=block if stores else cluster_ref,
        stores_cluster=stores,
        loaded=loaded,
        hours=Hours.parse(entry.active, zone) if entry.active else None,
    )


def _loaded(entry: Service, recipe: str, cluster: str) -> LoadedRecipe:
    given = as_arguments(entry.set, entry.env)
    try:
        return load_recipe(
            recipe,
            sets=given["set"],
            env=given["env"],
            image=entry.image,
            cluster=lambda: find_cluster(cluster),
        )
    except InputError as error:
        said = error.message.replace("the command line: ", "with its overrides, ").replace("--set: ", "set: ")
        raise InputError(said, hint=error.hint and error.hint.replace("--set=", "")) from None


def _recipe_ref(folder: Path, ref: str) -> str:
    """`SOURCE/NAME` stays a name, so that each run takes the source's commit of that day."""
    path, named = beside(folder, ref), ref.partition(":")[0]
    if os.path.isfile(folder / named):
        return os.path.normpath(folder / ref)
    by_name = despite_a_folder(ref, folder) if os.path.exists(path) else in_a_source(named)
    return ref if by_name else path


def _check_against(listed: Listed, earlier: list[Listed]) -> None:
    for other in earlier:
        same_cluster = as_block_name(other.cluster.name) == as_block_name(listed.cluster.name)
        if (
            same_cluster
            and other.stores_cluster
            and listed.stores_cluster
            and other.cluster != listed.cluster
        ):
            raise InputError(f"two different clusters are called {listed.cluster.name}", hint="Rename one.")
        if other.label == listed.label:
            raise InputError(
                f"{listed.service} is listed twice for {listed.cluster.name}", hint="Give one another `name`."
            )
        if same_cluster and not listed.cluster.share_nodes and coincide(listed.hours, other.hours):
            _refuse_common_nodes(listed, other)


def _refuse_common_nodes(listed: Listed, other: Listed) -> None:
    if shared := sorted({*(other.entry.nodes or ())} & {*(listed.entry.nodes or ())}):
        when = ", and their `active` hours overlap" if listed.hours or other.hours else ""
        raise InputError(
            f"nodes: {other.service} has {', '.join(shared)} too{when}",
            hint="An active service holds whole nodes, unless the cluster has `share_nodes = true`.",
        )
