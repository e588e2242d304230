"""What every gate is given, and what it must do."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol, TypeVar

from preheat.errors import GateFailed, Interrupted
from preheat.nodes.fleet import Fleet, together
from preheat.nodes.runtime import runtime_of
from preheat.progress import Progress, Report
from preheat.ranks.watch import RankWatch, running_ranks
from preheat.record import Record
from preheat.state.records import Release
from preheat.state.serving import Effort, is_serving

Result = TypeVar("Result")


class Breached(GateFailed):
    """The ranks work, and a measurement speaks against the release. Their logs have nothing to add."""


@dataclass(frozen=True)
class Candidate:
    """A release whose ranks are launched and watched, and that has yet to be recorded."""

    fleet: Fleet
    release: Release
    previous: Release | None
    watch: RankWatch
    deadline: Callable[[], tuple[float, str]]
    """The seconds that a gate of the boot may take, and the name of that limit."""
    on_first_completion: Callable[[], None]
    stores: tuple[str, ...] = ()
    """The nodes that answer. A service moves, so its results are kept on more nodes than its own."""

    def during(self, work: Callable[[Report], Result], report: Report, limit: float, too_long: str) -> Result:
        """Run `work`, unless a rank fails first. What is left of it then ends when it next reports."""

        def onward(progress: Progress) -> None:
            if self.watch.ended.is_set():
                raise Interrupted("this attempt is over")
            self.watch.progressed()
            report(progress)

        return self.watch.during(lambda: work(onward), report, limit=limit, too_long=too_long)

    def require_ranks(self) -> None:
        plan = self.release.plan
        nodes = self.fleet.nodes(plan.nodes)
        together(nodes, lambda node: running_ranks(runtime_of(node, plan.runtime), node.name, plan))


class Gate(Protocol):
    @property
    def name(self) -> str:
        """Its stage in a run, and the key of its result in the outcome."""

    @property
    def boots(self) -> bool:
        """Whether it is part of the boot, and so shares the boot's deadline and its retries."""

    def check(self, candidate: Candidate, report: Report) -> Record | None:
        """Raises GateFailed, or TransientFault for what a relaunch may cure."""


def require_alive(fleet: Fleet, release: Release, load: str, stage: str) -> None:
    liveness = is_serving(fleet, release.plan, Effort.PATIENT)
    if not liveness.serving:
        said = f"the engine stopped answering under {load}: {liveness.reason}"
        raise GateFailed(said, node=release.plan.api.node, stage=stage)
