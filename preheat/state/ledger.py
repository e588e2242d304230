"""A service's records: JSON under `data_dir`, the same on every node that holds it."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Iterable, Sequence

from pydantic import ValidationError

from preheat.agent.store import files
from preheat.errors import PreheatError, Refused
from preheat.nodes.fleet import attempts, together
from preheat.nodes.node import Node
from preheat.planning.names import slug
from preheat.state.records import FORMAT, Release, ServiceState

STATE = "state.json"


class DamagedRecord(Refused):
    """A record on a node cannot be read."""


def service_folder(node: Node, service: str) -> str:
    return f"{node.data_dir}/services/{slug(service)}"


def read_states(node: Node) -> dict[str, ServiceState | DamagedRecord]:
    """Every state on one node, by its service's slug."""
    root = f"{node.data_dir}/services"
    texts = node.remote(files.read)(root, f"*/{STATE}")
    return {path.split("/")[0]: _parse(node, f"{root}/{path}", text) for path, text in texts.items()}


def newest(copies: Iterable[ServiceState | DamagedRecord]) -> ServiceState:
    """One good copy is enough: the next write mends the rest."""
    found = list(copies)
    states = [copy for copy in found if isinstance(copy, ServiceState)]
    if not states:
        raise next(copy for copy in found if isinstance(copy, DamagedRecord))
    return max(states, key=lambda state: state.seq)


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


def read_documents(nodes: Sequence[Node], service: str, pattern: str) -> dict[str, str]:
    """The files that match a glob, by path within the service's folder, from every node that answers."""

    def read(node: Node) -> dict[str, str]:
        return node.remote(files.read)(service_folder(node, service), pattern)

    outcomes = attempts(nodes, read)
    answers = [outcome for outcome in outcomes if isinstance(outcome, dict)]
    if not answers and outcomes and isinstance(outcomes[0], PreheatError):
        raise outcomes[0]
    return dict(sorted({path: text for found in answers[::-1] for path, text in found.items()}.items()))


def archive(nodes: Sequence[Node], release: Release) -> None:
    write_document(nodes, release.plan.service, f"releases/{release.id}.json", release.model_dump_json())


def read_releases(nodes: Sequence[Node], service: str) -> list[Release]:
    """Every release that has served, oldest first. One that cannot be read is left out."""
    releases = []
    for text in read_documents(nodes, service, "releases/*.json").values():
        with contextlib.suppress(ValidationError):
            releases.append(Release.model_validate_json(text))
    return releases


def _parse(node: Node, path: str, text: str) -> ServiceState | DamagedRecord:
    try:
        table = json.loads(text)
        if table["format"] > FORMAT:
            raise Refused(
                f"{path} has format {table['format']}, and this preheat reads up to {FORMAT}",
                node=node.name,
                hint="Upgrade preheat on this controller.",
            )
        return ServiceState.model_validate(table)
    except (ValueError, KeyError, TypeError, ValidationError) as error:
        return DamagedRecord(
            f"{path} is damaged, and no other node has a good copy: {str(error).splitlines()[0]}",
            node=node.name,
            hint="Move the file away, then deploy the service again.",
        )
