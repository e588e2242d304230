"""A service's records: JSON under `data_dir` on its own nodes, and a copy of its state on the others."""

from __future__ import annotations

import contextlib
import json
import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from pydantic import ValidationError

from preheat.agent.store import files, records
from preheat.errors import PreheatError, Refused
from preheat.nodes.fleet import attempts, together
from preheat.nodes.node import Node
from preheat.planning.names import slug
from preheat.state.drains import DrainMark
from preheat.state.merging import merged
from preheat.state.records import FORMAT, Release, ServiceState

STATE = "state.json"

Stored = TypeVar("Stored", Release, DrainMark)


class DamagedRecord(Refused):
    """A record on a node cannot be read."""

    path = ""


class LaterFormat(DamagedRecord):
    """A later preheat wrote it."""


def service_folder(node: Node, service: str) -> str:
    return f"{node.data_dir}/services/{slug(service)}"


@dataclass(frozen=True)
class NodeRecords:
    """What one node holds."""

    node_id: str | None
    clock_offset: float
    """How far its clock is ahead of this machine's."""
    copies: dict[str, list[ServiceState | DamagedRecord]]
    """By the service's slug."""
    foreign: tuple[ServiceState, ...] = ()
    """Copies that were filed under another cluster's name."""
    marks: tuple[DrainMark, ...] = ()
    foreign_marks: tuple[DrainMark, ...] = ()


def read_records(node: Node, cluster: str | None = None) -> NodeRecords:
    """A node may be in two cluster files, so the copies that `cluster` did not write are kept apart."""
    patterns = [f"*/{STATE}", *(["*/copies/*.json"] if cluster else [])]
    root, asked_at = f"{node.data_dir}/services", time.time()
    stored = node.remote(records.read)(node.data_dir, patterns)
    now = stored["now"]
    offset = now - min(max(now, asked_at), time.time())
    found = {path: _parse(node, f"{root}/{path}", text) for path, text in stored["texts"].items()}
    found |= {path: _damaged(node, f"{root}/{path}", error) for path, error in stored["errors"].items()}
    copies, foreign = defaultdict(list), []
    for path, copy in found.items():
        folder, _, name = path.partition("/")
        if name in (STATE, _copy(cluster or "")):
            copies[folder].append(copy)
        elif isinstance(copy, ServiceState):
            foreign.append(copy)
    marks = _readable(DrainMark, stored["drains"])
    own = tuple(mark for mark in marks if mark.cluster == cluster)
    others = tuple(mark for mark in marks if mark.cluster != cluster)
    return NodeRecords(stored["node_id"], offset, dict(copies), tuple(foreign), own, others)


def read_states(node: Node) -> dict[str, ServiceState | DamagedRecord]:
    """The states that were written on one node under its lease, by their service's slug."""
    return {name: copies[0] for name, copies in read_records(node).copies.items()}


def newest(copies: Iterable[ServiceState | DamagedRecord]) -> ServiceState:
    """One good copy is enough: the next write mends the rest. One of a later format may be the newest."""
    found = list(copies)
    states = [copy for copy in found if isinstance(copy, ServiceState)]
    bad = [copy for copy in found if isinstance(copy, DamagedRecord)]
    for copy in bad:
        if isinstance(copy, LaterFormat):
            raise copy
    if bad and not states:
        raise damage_of(bad)
    return merged(states)


def damage_of(copies: Sequence[DamagedRecord]) -> DamagedRecord:
    """One error that names every file, so that they can be moved away in one go."""
    first, *others = copies
    if not others or isinstance(first, LaterFormat):
        return first
    listed = ", ".join(f"{copy.path} on {copy.node}" for copy in others)
    hint = "Move these files away, then deploy the service again with --force."
    return DamagedRecord(f"{first.message}. Also damaged: {listed}", node=first.node, hint=hint)


def write_copy(node: Node, cluster: str, state: ServiceState) -> None:
    """For a node that the run does not hold, so that the record outlives the service's own nodes."""
    path = copy_path(node, cluster, state.service)
    node.remote(records.write_copy, payload=state.model_dump_json().encode())(path, state.seq)


def copy_path(node: Node, cluster: str, service: str) -> str:
    return f"{service_folder(node, service)}/{_copy(cluster)}"


def write_mark(node: Node, mark: DrainMark) -> None:
    path = f"{node.data_dir}/{records.DRAINS}/{slug(mark.cluster)}/{slug(mark.node)}.json"
    node.remote(records.write_copy, payload=mark.model_dump_json().encode())(path, mark.seq)


def read_state(nodes: Sequence[Node], service: str) -> ServiceState | None:
    copies = [found[slug(service)] for found in together(nodes, read_states) if slug(service) in found]
    return newest(copies) if copies else None


def write_document(nodes: Sequence[Node], service: str, path: str, text: str) -> list[PreheatError]:
    """Write to every node that can take it. Returns the others' errors, and raises when none can."""

    def write(node: Node) -> None:
        target = f"{service_folder(node, service)}/{path}"
        node.remote(files.write_record, payload=text.encode())(target, f"{node.data_dir}/reserve")

    errors = [outcome for outcome in attempts(nodes, write) if outcome]
    if errors and len(errors) == len(nodes):
        raise errors[0]
    return errors


def remove_service(nodes: Sequence[Node], service: str) -> None:
    attempts(nodes, lambda node: node.remote(files.remove)([service_folder(node, service)]))


def forget(node: Node, service: str, seq: int | None = None) -> None:
    """Remove all of a service but its record. With `seq`, also a record that is older than that."""
    if left := node.remote(records.forget)(service_folder(node, service), seq):
        raise PreheatError(f"cannot remove {left[0]}", node=node.name)


def hand_on(source: Node, nodes: Sequence[Node], service: str) -> None:
    """Copy the releases, results and answers that these nodes lack, so that they outlast the source."""
    for pattern in ("releases/*.json", "benchmarks/*/*.json", "quality/*/*.json"):
        held = read_documents(nodes, service, pattern)
        for path, text in read_documents([source], service, pattern).items():
            if path not in held:
                write_document(nodes, service, path, text)


def read_documents(nodes: Sequence[Node], service: str, pattern: str) -> dict[str, str]:
    """The files that match a glob, by path within the service's folder, from every node that answers."""

    def read(node: Node) -> dict[str, str]:
        return node.remote(files.read)(service_folder(node, service), pattern)

    outcomes = attempts(nodes, read)
    answers = [outcome for outcome in outcomes if isinstance(outcome, dict)]
    if not answers and outcomes and isinstance(outcomes[0], PreheatError):
        raise outcomes[0]
    return dict(sorted({path: text for found in answers[::-1] for path, text in found.items()}.items()))


def read_copies(nodes: Sequence[Node], service: str, path: str) -> list[str]:
    """One file, as each node that answers has it."""
    outcomes = attempts(nodes, lambda node: read_documents([node], service, path))
    return [text for found in outcomes if isinstance(found, dict) for text in found.values()]


def archive(nodes: Sequence[Node], release: Release) -> None:
    write_document(nodes, release.plan.service, f"releases/{release.id}.json", release.model_dump_json())


def read_releases(nodes: Sequence[Node], service: str) -> list[Release]:
    """Every release that has served, oldest first."""
    return _readable(Release, read_documents(nodes, service, "releases/*.json").values())


def read_of_every_service(node: Node, pattern: str) -> list[Release]:
    return _readable(Release, node.remote(records.read)(node.data_dir, [f"*/{pattern}"])["texts"].values())


def _readable(kind: type[Stored], texts: Iterable[str]) -> list[Stored]:
    """One that cannot be read is left out."""
    found = []
    for text in texts:
        with contextlib.suppress(ValidationError):
            found.append(kind.model_validate_json(text))
    return found


def _copy(cluster: str) -> str:
    return f"copies/{slug(cluster)}.json"


def _parse(node: Node, path: str, text: str) -> ServiceState | DamagedRecord:
    try:
        table = json.loads(text)
        if table["format"] > FORMAT:
            return LaterFormat(
                f"{path} has format {table['format']}, and this preheat reads up to {FORMAT}",
                node=node.name,
                hint="Upgrade preheat on this controller.",
            )
        return ServiceState.model_validate(table)
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        return _damaged(node, path, str(error).splitlines()[0] if text.strip() else "it is empty")


def _damaged(node: Node, path: str, why: str) -> DamagedRecord:
    error = DamagedRecord(
        f"{path} is damaged, and no other node has a good copy: {why}",
        node=node.name,
        hint="Move the file away, then deploy the service again with --force.",
    )
    error.path = path
    return error
