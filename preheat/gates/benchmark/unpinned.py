"""A recipe as one side of a comparison. What it leaves to the deploy is no difference from the other side."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from preheat.bench.comparison import settings_of
from preheat.bench.records import Subject
from preheat.errors import PreheatError
from preheat.gates.benchmark.subject import planned_subject
from preheat.nodes.fleet import Fleet
from preheat.planning.allocation import allocation_of
from preheat.planning.plan import Plan
from preheat.planning.planner import make_plan, wanted_weights
from preheat.planning.topology import shared_structure
from preheat.preflight.preview import facts_of, inspected
from preheat.spec.loading import LoadedRecipe
from preheat.spec.recipe import Recipe
from preheat.spec.vocabulary import vocabulary_of
from preheat.state.records import Release
from preheat.state.release_settings import derived_env

_COMMIT = re.compile(r"[\da-f]{7,64}")
_SNAPSHOT = re.compile(r"""[^\s"'=]*(/models--[^/]+)/snapshots/\w+""")


@dataclass(frozen=True)
class Planned:
    subject: Subject
    unknown: frozenset[str]
    """The settings that only a deploy would decide."""
    caveat: str


def planned_like(fleet: Fleet, loaded: LoadedRecipe, other: Subject, release: Release | None) -> Planned:
    """`release` is the other side's, if the cluster has its record. It asks no registry and no Hub."""
    plan = make_plan(loaded, fleet.cluster)
    placed = _in_place_of(fleet, loaded, plan, release) if release else None
    subject = planned_subject(placed or plan, loaded).model_copy(update={"service": plan.service})
    subject = _with_what_it_pins(subject, loaded.recipe, other, release)
    unpinned = set(_unpinned(subject, other))
    unplaced = () if placed else _unplaced(subject, other, plan, loaded.recipe)
    caveat = ", less the image digest and the commits that it does not name" * bool(unpinned)
    return Planned(subject, frozenset((*unpinned, *unplaced)), caveat)


def _in_place_of(fleet: Fleet, loaded: LoadedRecipe, offline: Plan, release: Release) -> Plan | None:
    """With that release's nodes, GPUs, ports, key and pins. None if the recipe asks for another place."""
    theirs = release.plan
    if _demand(loaded.recipe, offline) == _demand(release.recipe.recipe, theirs):
        with suppress(PreheatError):
            return make_plan(
                loaded,
                fleet.cluster,
                service=theirs.service,
                allocation=allocation_of(theirs),
                pins=release.pins,
                facts=facts_of(fleet, inspected(fleet, theirs.nodes)),
                api_key=bool(theirs.api.key_secret),
            )
    return None


def _demand(recipe: Recipe, plan: Plan) -> object:
    structure = shared_structure(recipe)
    listening = (structure.host, structure.port, structure.rendezvous_port)
    return plan.engine, plan.gpus, [rank.label for rank in plan.ranks], recipe.gpu_memory_gb, listening


def _with_what_it_pins(subject: Subject, recipe: Recipe, other: Subject, release: Release | None) -> Subject:
    """A short commit, or the digest of an index, may name the very bytes that the other side has."""
    digest = (subject.image or "").partition("@")[2] or None
    if digest and release and release.pins.image and digest == release.pins.image.index_digest:
        digest = release.image_digest
    asked = {pin.repo: pin.requested for pin in release.pins.models} if release else {}
    commits = {}
    for weights in (each for each in wanted_weights(recipe) if each.revision):
        own, theirs = str(weights.revision), other.model_commits.get(weights.repo, "")
        if _COMMIT.fullmatch(own) or asked.get(weights.repo, own) != own:
            commits[weights.repo] = theirs if theirs.startswith(own) else own
    return subject.model_copy(update={"image_digest": digest, "model_commits": commits})


def _unpinned(subject: Subject, other: Subject) -> Iterator[str]:
    if other.image_digest and not subject.image_digest:
        yield "image digest"
    yield from (f"commit of {repo}" for repo in other.model_commits if repo not in subject.model_commits)


def _unplaced(subject: Subject, other: Subject, plan: Plan, recipe: Recipe) -> Iterator[str]:
    """An offline plan guesses its nodes, and with them its addresses, devices and paths."""
    yield from ("endpoint", "GPU model", *(["nodes"] if len(subject.nodes) == len(other.nodes) else []))
    words, structure = vocabulary_of(recipe.engine), shared_structure(recipe)
    flags = [
        *words.meeting.values(),
        *(words.owned.get(k) for k in ("host", "port") if not getattr(structure, k)),
    ]
    guessed = {*(f"--{name}" for name in flags), *(set(derived_env(plan)) - set(recipe.env))}
    ours, theirs = settings_of(subject), settings_of(other)
    for name in ours | theirs:
        same_files = len({_SNAPSHOT.sub(r"\1", side.get(name, "")) for side in (ours, theirs)}) == 1
        if same_files or name.rpartition(" ")[2] in guessed:
            yield name
