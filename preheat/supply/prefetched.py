"""A note of what was prefetched, so that a prune before the deploy does not throw it away."""

from __future__ import annotations

import time
from collections.abc import Sequence

from preheat.nodes.fleet import together
from preheat.nodes.node import Node
from preheat.state import ledger
from preheat.state.records import Release
from preheat.state.survey import Survey

KEPT_FOR = 7 * 24 * 3600
_NOTE = "prefetched.json"


def note_prefetch(nodes: Sequence[Node], awaited: Release) -> None:
    ledger.write_document(nodes, awaited.plan.service, _NOTE, awaited.model_dump_json())


def awaited_releases(nodes: Sequence[Node], surveyed: Survey) -> list[Release]:
    """Each service's last prefetch, unless it is old or a deploy has come since."""
    notes = together(nodes, lambda node: ledger.read_of_every_service(node, _NOTE))

    def awaited(release: Release) -> bool:
        deployed = [each.created_at for each in surveyed.state(release.plan.service).releases]
        return release.created_at > max([time.time() - KEPT_FOR, *deployed])

    return [release for found in notes for release in found if awaited(release)]
