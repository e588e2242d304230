"""What the operator asks of a search, checked with no node asked."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from preheat.errors import InputError
from preheat.placement.request import Request
from preheat.preflight.preview import refuse_offline
from preheat.rollout.tune_files import Files
from preheat.spec.cluster import Cluster
from preheat.spec.search import Tune
from preheat.tuning.request import asked_for, new_search


@dataclass(frozen=True)
class Options:
    tries: Sequence[str] | None = None
    goal: str | None = None
    limits: Sequence[str] | None = None
    workload: Sequence[str] | None = None
    trials: int | None = None
    time_limit: str | None = None
    parallel: int | None = None

    def checked(self, cluster: Cluster, request: Request, folder: Path) -> Tune:
        """The recipe's `[tune]`, with these over it."""
        if self.parallel is not None and self.parallel < 1:
            raise InputError(f"--parallel should be 1 or more, not {self.parallel}")
        for name in request.among or ():
            cluster.node(name)
        refuse_offline(cluster, request)
        tune = asked_for(
            request.recipe.recipe,
            tries=self.tries or (),
            goal=self.goal,
            trials=self.trials,
            time_limit=self.time_limit or None,
            limits=_pairs("--limit", self.limits, "ttft_ms=500"),
            workload=_pairs("--workload", self.workload, "concurrency=1,16"),
        )
        new_search(request.recipe, tune)
        Files(request.recipe, request.name, folder).require_writable()
        return tune


def _pairs(option: str, given: Sequence[str] | None, example: str) -> dict[str, str]:
    found = {}
    for text in given or ():
        key, _, value = (part.strip() for part in text.partition("="))
        if not (key and value):
            raise InputError(f"{option} takes KEY=VALUE, such as {example}, not {text!r}")
        found[key.replace("-", "_")] = value
    return found
