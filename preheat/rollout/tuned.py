"""How a search ended. `tune --json` prints this, and the flow returns it."""

from __future__ import annotations

from pydantic import Field

from preheat.rollout.outcome import Outcome
from preheat.tuning.records import Search
from preheat.tuning.summary import Summary


class Tuned(Outcome, Summary):
    """With `promote`, the fields of an outcome are those of the winner's deploy."""

    recipe: str | None = None
    """The winning recipe's file. `report` and `table` are files too."""
    report: str | None = None
    table: str | None = None
    search: Search = Field(exclude=True)
