"""Which weights a recipe needs, and where their snapshots lie in a Hugging Face cache."""

from __future__ import annotations

import re

from preheat.engines import engine_named
from preheat.planning.pins import ModelPin, Pins
from preheat.planning.plan import Weights
from preheat.planning.topology import divisions
from preheat.spec.recipe import Recipe, hub_name, split_variant
from preheat.spec.structure import only_value

UNPINNED = "COMMIT"


def named_weights(recipe: Recipe) -> tuple[Weights, ...]:
    """The model first, then its drafts."""
    main = main_weights(recipe)
    found = [main] if main else []

    def note(name: str, revision: str | None) -> None:
        if (draft := draft_weights(name, revision, main)) and draft not in found:
            found.append(draft)

    for division in divisions(recipe):
        engine_named(recipe.engine).with_drafts(division.structure.flags, note)
    return tuple(found)


def main_weights(recipe: Recipe) -> Weights | None:
    named = hub_name(split_variant(recipe.model)[0])
    if not named:
        return None
    repo, revision = named
    for division in divisions(recipe):
        for flag in division.structure.flags.named("revision"):
            if revision not in (None, only_value(flag)):
                raise ValueError(f"args: --revision says {flag.values[0]}, but model says {revision}")
            revision = flag.values[0]
    return Weights(repo=repo, revision=revision)


def draft_weights(name: str, revision: str | None, main: Weights | None) -> Weights | None:
    named = hub_name(name)
    if not named:
        return None
    draft = Weights(repo=named[0], revision=named[1] or revision)
    # A draft that is inside the model's own repo must come from the same commit.
    return main if main and draft.repo == main.repo and not draft.revision else draft


def pinned(weights: Weights, pins: Pins | None) -> Weights:
    pin = pin_of(weights, pins)
    return Weights(repo=pin.repo, revision=pin.commit) if pin else weights


def pin_of(weights: Weights, pins: Pins | None) -> ModelPin | None:
    of_repo = [pin for pin in (pins.models if pins else ()) if pin.repo == weights.repo]
    exact = [pin for pin in of_repo if pin.requested == weights.revision]
    return next(iter(exact or of_repo), None)


def _commit(weights: Weights) -> str:
    return (
        weights.revision
        if weights.revision and re.fullmatch(r"[\da-f]{7,64}", weights.revision)
        else UNPINNED
    )


def snapshot_path(hf_home: str, weights: Weights) -> str:
    return f"{hf_home}/hub/models--{weights.repo.replace('/', '--')}/snapshots/{_commit(weights)}"


def real_files_path(hf_home: str, weights: Weights) -> str:
    """On the cache's own filesystem, so that the files can be hard links."""
    return f"{hf_home}/preheat-models/{weights.repo.replace('/', '--')}--{_commit(weights)}"
