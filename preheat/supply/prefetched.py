"""A note of what was prefetched, so that a prune before the deploy does not throw it away."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Sequence

from pydantic import ValidationError

from preheat.agent.store import files
from preheat.nodes.fleet import together
from preheat.nodes.node import Node
from preheat.state import ledger
from preheat.state.records import Release
from preheat.state.survey import Survey

KEPT_FOR = 7 * 24 * 3600
_NOTE = "prefetched.json"


def note_prefetch(nodes: Sequence[Node], awaited: Release) -> None:
    ledger.write_document(nodes, awaited.plan.service, _NOTE, awaited.model_dump_json())


def awaited_releases(nodes: Sequence[Node], seen: Survey) -> list[Release]:
    """Each service's last prefetch, unless it is old or a deploy has come since."""
    found = []
    for texts in together(nodes, _notes):
        for text in texts:
            with contextlib.suppress(ValidationError):
                found.append(Release.model_validate_json(text))

    def awaited(release: Release) -> bool:
        deployed = [each.created_at for each in seen.state(release.plan.service).releases]
        return release.created_at > max([time.time() - KEPT_FOR, *deployed])

    return list(filter(awaited, found))


def _notes(node: Node) -> list[str]:
    return list(node.remote(files.read)(f"{node.data_dir}/services", f"*/{_NOTE}").values())
