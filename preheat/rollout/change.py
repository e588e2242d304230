"""A change of what serves, as it is asked of a switch."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass

from preheat.errors import Refused
from preheat.planning.allocation import allocation_of
from preheat.planning.plan import Plan
from preheat.secrets import Secrets
from preheat.spec.cluster import Cluster
from preheat.spec.recipe import Recipe
from preheat.state.api_key import hash_for
from preheat.state.hold import Hold
from preheat.state.records import Action, ForeignContainer, KeyChange, Release, ServiceState
from preheat.state.release_secrets import secret_names, secret_of


@dataclass(frozen=True)
class Change:
    action: Action
    target: Release
    displaced: tuple[str, ...] = ()
    """The other services that must stop."""
    foreign: tuple[ForeignContainer, ...] = ()
    inherited_cache: bool = False
    because: str | None = None
    """Why the current release cannot be started. It is then no way back."""
    key_change: KeyChange | None = None
    """What it does to the key of the ranks that run. A current release's record overrules it."""
    beside: bool = False
    """The current release goes on serving until the target has passed every gate."""
    as_before: ServiceState | None = None
    """For a change that brings nothing new: the record whose previous release stays the previous one."""
    vacated: tuple[str, ...] = ()
    """The drained nodes that it moves a release off. That one works, so it is the way back."""

    @property
    def reason(self) -> str | None:
        """For the history."""
        return moved_off(self.vacated) if self.vacated else self.because


def moved_off(nodes: Sequence[str]) -> str:
    return f"it was moved off {', '.join(nodes)}"


def stamped(release: Release, hold: Hold) -> Release:
    """With what only the run knows of it: its nodes' ids, its credentials block, and its key."""
    secrets, api = hold.fleet.secrets, release.plan.api
    ids = {name: each for name, each in hold.surveyed.node_ids.items() if name in release.plan.nodes}
    if api.key_secret and not api.key_hash:
        key = secrets.require(api.key_secret, release.credentials)
        release = release.with_key_hash(hash_for(key, hold.state(), secrets))
    return release.model_copy(update={"node_ids": ids, "credentials": _credentials(release, secrets)})


def _credentials(release: Release, secrets: Secrets) -> str | None:
    """The block that holds the most of its secrets, so that a later run with no others can start it."""
    used = {}
    for name in secret_names(release.plan):
        with contextlib.suppress(Refused):
            used[name] = secret_of(release.plan, name, secrets, release.credentials)

    def held(block: str) -> int:
        return sum(secrets.held_by(block, name) == value for name, value in used.items())

    return max(filter(None, (release.credentials, *secrets.blocks)), key=held, default=None)


def cautions(cluster: Cluster, old: Release | None, new: Release) -> list[str]:
    """What clients of the old release will have to do differently."""
    said = (
        (_new_address(cluster, old, new), lost_names(cluster, old, new.plan, new.recipe.recipe))
        if old
        else ()
    )
    return list(filter(None, said))


def model_names(plan: Plan, recipe: Recipe) -> set[str]:
    return {plan.api.model, *recipe.aliases}


def lost_names(cluster: Cluster, old: Release, plan: Plan, recipe: Recipe) -> str | None:
    lost = model_names(old.plan, old.recipe.recipe) - model_names(plan, recipe)
    if not (cluster.gateway and lost):
        return None
    return f"clients that ask for {' or '.join(sorted(lost))} will get 404; `aliases` can keep a name"


def _new_address(cluster: Cluster, old: Release, new: Release) -> str | None:
    before, after = old.plan.api.endpoint, new.plan.api.endpoint
    if before == after or (cluster.gateway and allocation_of(old.plan).shares[0].address):
        return None
    if cluster.gateway:
        return f"clients can no longer use {before}, and must use the gateway's URL"
    return f"the URL changes from {before} to {after}; with a [gateway] in the cluster file it would stay"
