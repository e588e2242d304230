"""What the nodes keep of a service's `active` hours: the last edge, and a deploy that waits for the next."""

from __future__ import annotations

import hashlib
import time
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from typing import Self

from preheat.agent.store import records
from preheat.errors import PreheatError
from preheat.nodes.fleet import Fleet, attempts
from preheat.nodes.node import Node
from preheat.planning.names import slug
from preheat.record import Record
from preheat.spec.loading import LoadedRecipe
from preheat.state import ledger
from preheat.state.records import ServiceState
from preheat.state.replicas import replicas_of
from preheat.state.survey import Survey


class Staged(Record):
    """A deploy that `apply` has left for the next time that the service's hours begin."""

    recipe: LoadedRecipe
    nodes: tuple[str, ...]
    keep_image: bool
    over: str
    """What the record held then. A deploy or a removal since is the later word."""

    @property
    def digest(self) -> str:
        return deploy_digest(self.recipe, self.nodes)


class Shift(Record):
    """The last edge that was acted on. It is kept on every node, beside the service's record."""

    format: int = 1
    at: float = 0
    active: bool | None = None
    staged: Staged | None = None

    @classmethod
    def read(cls, fleet: Fleet, surveyed: Survey, service: str) -> Self:
        texts = ledger.read_copies(answering(fleet, surveyed), service, _file(fleet))
        return cls.of(texts, surveyed.state(service))

    @classmethod
    def of(cls, texts: Iterable[str], state: ServiceState) -> Self:
        copies = [cls()]
        for text in texts:
            with suppress(ValueError):
                copies.append(cls.model_validate_json(text))
        newest = max(copies, key=lambda copy: copy.at)
        outdated = newest.staged and newest.staged.over != standing_of(state)
        return newest.model_copy(update={"staged": None}) if outdated else newest


def awaited_nodes(fleet: Fleet, surveyed: Survey) -> dict[str, str]:
    """Each node on which a service will start when its hours begin, with that service's name."""
    names = {slug(name): name for name in (*surveyed.states, *surveyed.removed)}
    awaited = dict[str, str]()
    for folder, texts in _of_every_service(fleet, surveyed).items():
        # One that is only staged has no record yet.
        state = surveyed.state(names.get(folder, folder))
        shift = Shift.of(texts, state)
        if shift.active is False and not state.serving:
            nodes = shift.staged.nodes if shift.staged else _last_nodes(surveyed, state.service)
            awaited |= dict.fromkeys(nodes, state.service)
    return awaited


def _last_nodes(surveyed: Survey, service: str) -> list[str]:
    releases = (surveyed.state(name).current for name in replicas_of(surveyed, service))
    return [node for release in releases if release for node in release.plan.nodes]


def _of_every_service(fleet: Fleet, surveyed: Survey) -> dict[str, list[str]]:
    """By the service's folder, the copy of each node that answers."""

    def read(node: Node) -> dict[str, str]:
        return node.remote(records.read)(node.data_dir, [f"*/{_file(fleet)}"])["texts"]

    copies = defaultdict[str, list[str]](list)
    for texts in attempts(answering(fleet, surveyed), read):
        for path, text in texts.items() if isinstance(texts, dict) else ():
            copies[path.partition("/")[0]].append(text)
    return copies


def note_shift(
    fleet: Fleet, surveyed: Survey, service: str, active: bool | None, staged: Staged | None = None
) -> None:
    """Raises if no node takes it."""
    text = Shift(at=time.time(), active=active, staged=staged).model_dump_json()
    if not (nodes := answering(fleet, surveyed)):
        raise PreheatError(f"no node of {fleet.cluster.name} answers")
    ledger.write_document(nodes, service, _file(fleet), text)


def standing_of(state: ServiceState) -> str:
    return state.current.id if state.current else str(state.removal.at if state.removal else "")


def deploy_digest(loaded: LoadedRecipe, nodes: tuple[str, ...]) -> str:
    """The same from any checkout."""
    parts = (
        loaded.recipe.model_dump_json(),
        loaded.mods_digest,
        loaded.image_dir_digest,
        loaded.cases,
        nodes,
    )
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:12]


def answering(fleet: Fleet, surveyed: Survey) -> list[Node]:
    return fleet.nodes(name for name in surveyed.views if name not in surveyed.unread)


def _file(fleet: Fleet) -> str:
    """A node may be in two cluster files."""
    return f"shifts/{slug(fleet.cluster.name)}.json"
