"""Finding room for a new release beside the old one."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import TypeVar

from preheat.errors import Refused
from preheat.placement.place import place
from preheat.placement.request import Request
from preheat.planning.allocation import Allocation
from preheat.preflight.checklist import Preflight
from preheat.progress import Progress
from preheat.rollout.order import beside, to_keep_serving
from preheat.state.hold import Hold
from preheat.state.survey import Survey
from preheat.tasks.preflight import preflight
from preheat.tasks.run import Run

Prepared = TypeVar("Prepared")


class Room:
    """Where a change will boot. It keeps the hold's reservation on that."""

    def __init__(self, run: Run, hold: Hold, request: Request, wanted: Allocation, *, overlap: bool) -> None:
        """`wanted` is where it goes if the old release stops first, and is reserved already."""
        self._run, self._hold, self._request, self._wanted = run, hold, request, wanted
        self.allocation = wanted
        self.beside = overlap and self._reserve_beside()

    def checked(self, prepare: Callable[[], tuple[Prepared, Preflight]]) -> Prepared:
        """Prepare and preflight. A spare that fails is passed over, since the old release's place may do."""
        while True:
            prepared, checks = prepare()
            try:
                preflight(self._run, checks, self.allocation.nodes)
            except Refused as refusal:
                if not (self.beside and self._run.fleet.cluster.gateway):
                    raise
                self._pass_over(refusal)
            else:
                return prepared

    def _pass_over(self, refusal: Refused) -> None:
        request, tried = self._request, self.allocation
        said = f"the new release cannot boot on {', '.join(tried.nodes)} beside the old one: {refusal}"
        self._run.reporter("preflight")(Progress(said, warning=True))
        at_fault = (refusal.node,) if refusal.node and refusal.node in tried.nodes else tried.nodes
        self._request = request.avoiding(at_fault)
        self.beside = request.nodes is None and self._reserve_beside()
        if not self.beside:
            request = dataclasses.replace(request, nodes=self._wanted.nodes, among=None, avoid=())
            self._reserve(lambda surveyed: place(self._run.fleet, surveyed, request, keep=[self._wanted]))

    def _reserve_beside(self) -> bool:
        fleet, request = self._run.fleet, self._request
        if not (fleet.cluster.gateway and to_keep_serving(self._hold.surveyed, request)):
            return beside(fleet, self._hold.surveyed, request, self._wanted) is not None

        def choose(surveyed: Survey) -> Allocation:
            if found := beside(fleet, surveyed, request, self._wanted):
                return found
            raise Refused("there is no room beside the old release")

        try:
            self._reserve(choose)
        except Refused:
            said = "there is no room for both releases, so the old one will stop first"
            self._run.reporter("lock")(Progress(said))
            return False
        return True

    def _reserve(self, choose: Callable[[Survey], Allocation]) -> None:
        self._hold.take(choose)
        assert self._hold.allocation
        self.allocation = self._hold.allocation
