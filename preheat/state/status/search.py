"""A search that has trials on the nodes."""

from __future__ import annotations

from collections.abc import Iterator

from preheat.record import Record
from preheat.state.survey import Survey
from preheat.state.trials import displaced_by, has_turned_back, searches


class SearchStatus(Record):
    service: str
    """The one that is tuned."""
    run_by: str | None = None
    """None once it has been interrupted."""
    nodes: tuple[str, ...]
    displaced: tuple[str, ...] = ()


def search_statuses(surveyed: Survey) -> Iterator[SearchStatus]:
    for search, records in searches(surveyed).items():
        trials = [release for name in records if (release := surveyed.state(name).pending)]
        holder = surveyed.holder_of(search)
        if has_turned_back(surveyed, search) and not displaced_by(surveyed, search):
            continue
        yield SearchStatus(
            service=str(trials[0].trial_of),
            run_by=str(holder) if holder else None,
            nodes=tuple(sorted({node for release in trials for node in release.plan.nodes})),
            displaced=tuple(displaced_by(surveyed, search)),
        )
