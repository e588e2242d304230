"""Searches on the nodes, beside their service's releases, so that any controller can resume one."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Sequence

from pydantic import ValidationError

from preheat.nodes.node import Node
from preheat.planning.pins import Pins
from preheat.quality.records import Evaluation
from preheat.record import Record
from preheat.state.ledger import read_copies, write_document
from preheat.tuning.records import Search


class StoredSearch(Record):
    search: Search
    pins: Pins
    """What every trial runs."""
    reference: Evaluation | None = None
    """The baseline's answers, which those of the other trials are compared with."""
    finished: bool = False
    saved_at: float = 0.0


def save_search(nodes: Sequence[Node], service: str, stored: StoredSearch) -> None:
    text = stored.model_copy(update={"saved_at": time.time()}).model_dump_json()
    write_document(nodes, service, _path(stored.search), text)


def stored_search(nodes: Sequence[Node], service: str, search: Search) -> StoredSearch | None:
    """The newest copy that can be read."""
    found = []
    for text in read_copies(nodes, service, _path(search)):
        with contextlib.suppress(ValidationError):
            found.append(StoredSearch.model_validate_json(text))
    return max(found, key=lambda each: each.saved_at, default=None)


def resumed(new: StoredSearch, stored: StoredSearch | None, *, replace: bool) -> StoredSearch:
    """An interrupted search keeps its image and weights. A finished one is taken up only if they are today's.

    With `replace`, a trial that was refused for want of room may now have it.
    """
    if stored is None or not any(trial.outcome == "measured" for trial in stored.search.trials):
        return new
    if stored.finished and not new.pins.versions <= stored.pins.versions:
        return new
    search = new.search.resuming(stored.search)
    trials = tuple(trial for trial in search.trials if not (replace and trial.outcome == "refused"))
    if not trials:
        return new
    return stored.model_copy(
        update={"search": search.model_copy(update={"trials": trials}), "finished": False}
    )


def _path(search: Search) -> str:
    return f"searches/{search.identity[:16]}.json"
