"""The one recipe that `plan` and `deploy` take from a file in another format."""

from __future__ import annotations

import shlex
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path

from preheat.errors import InputError
from preheat.spec.cluster import Cluster
from preheat.spec.importers import sparkrun
from preheat.spec.importers.formats import Format
from preheat.spec.importers.imported import Imported
from preheat.spec.importers.pasted import convert_command, convert_compose
from preheat.spec.importers.vllm_recipes import ModelFile


def chosen_recipe(
    path: Path, found: Format, part: str | None, cluster: Callable[[], Cluster] | None
) -> Imported:
    """`part` names a compose file's service, or a variant of a vLLM recipe."""
    if found == "compose":
        recipes, skipped = convert_compose(path)
        return _service(path, {each.name: each for each in recipes}, skipped, part)
    if found == "vllm":
        if cluster is None:
            raise InputError(
                f"{path}: a vLLM recipe depends on the hardware",
                hint="Name a cluster, or write it for your hardware with `preheat import --hw`.",
            )
        return next(iter(ModelFile(path).convert(cluster().hardware, variant=part)[0].values()))
    if found == "cookbook":
        command = shlex.join(["preheat", "import", str(path), "--out", "recipes"])
        raise InputError(
            f"{path}: a cookbook config holds many recipes",
            hint=f"Write them out with `{command}`, and name one.",
        )
    return convert_command(path) if found == "command" else sparkrun.convert(path)


def _service(
    path: Path, recipes: Mapping[str, Imported], skipped: Mapping[str, str], part: str | None
) -> Imported:
    if part in skipped:
        raise InputError(f"{path}: {part}: {skipped[str(part)]}")
    if part not in recipes and (part or len(recipes) > 1):
        raise InputError(
            f"{path}: "
            + f"there is no service {part}; " * bool(part)
            + f"its engines are {', '.join(recipes)}",
            hint=f"Name one, as in {path.name}:{next(iter(recipes))}, or write all with `preheat import`.",
        )
    chosen = recipes[part or next(iter(recipes))]
    passed_over = [f"passed over the service {name}: {reason}" for name, reason in skipped.items()]
    return replace(chosen, notes=(*chosen.notes, *passed_over))
