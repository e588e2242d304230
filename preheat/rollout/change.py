"""A change of what serves, as it is asked of a switch."""

from __future__ import annotations

from dataclasses import dataclass

from preheat.state.api_key import hash_for
from preheat.state.hold import Hold
from preheat.state.records import Action, ForeignContainer, Release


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


def stamped(release: Release, hold: Hold) -> Release:
    """With what only the run knows of it: its nodes' ids, its credentials block, and its key."""
    secrets, api = hold.fleet.secrets, release.plan.api
    ids = {name: each for name, each in hold.surveyed.node_ids.items() if name in release.plan.nodes}
    block = secrets.block if secrets.chosen else release.credentials or secrets.block
    if api.key_secret and not api.key_hash:
        release = release.with_key_hash(
            hash_for(secrets.require(api.key_secret, block), hold.state(), secrets)
        )
    return release.model_copy(update={"node_ids": ids, "credentials": block})
