"""One listed service against what its cluster has. It changes nothing."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

from preheat.errors import PreheatError, Refused
from preheat.nodes.fleet import Fleet
from preheat.placement.tenants import Places, Tenant, is_as_recorded, nodes_of, recorded_places
from preheat.preflight.preview import Preview
from preheat.progress import unreported
from preheat.rollout.admission import refuse_rejected
from preheat.rollout.outcome import Failure
from preheat.spec.loading import LoadedRecipe
from preheat.state.api_key import with_keys
from preheat.state.condition import Condition, judge
from preheat.state.differences import Difference
from preheat.state.drains import DrainMark
from preheat.state.records import Release
from preheat.state.replicas import out_of_step, wanted_replicas
from preheat.state.shifts import Staged, deploy_digest
from preheat.state.survey import Survey
from preheat.upkeep.apply.steps import Action, Step
from preheat.upkeep.shifts import is_running


@dataclass(frozen=True)
class Comparison:
    cluster: str
    surveyed: Survey
    tenant: Tenant
    now: datetime
    staged: Staged | None = None

    @property
    def is_active(self) -> bool:
        return self.tenant.hours is None or self.tenant.hours.is_open(self.now)

    @property
    def obstacle(self) -> PreheatError | None:
        """Why it can be neither compared nor changed now. It then keeps the room that it has."""
        surveyed, name = self.surveyed, self.tenant.name
        if damage := surveyed.damage_to(name):
            return damage
        if holder := surveyed.holder_of(name):
            return Refused(f"{holder} is at work on it", hint="Apply again when that has ended.")
        serving = nodes_of(recorded_places(surveyed, name)) if surveyed.state(name).serving else ()
        for node in self.tenant.request.nodes or (serving if self.is_active else ()):
            if mark := surveyed.drained.get(node):
                return self._kept_off(node, mark)
            if node in surveyed.unreachable:
                return surveyed.unreachable[node]
        return None

    def _kept_off(self, node: str, mark: DrainMark) -> Refused:
        if self.tenant.request.nodes:
            hint = f"Resume {node}, or give the service other `nodes` in the file."
            return Refused(f"its `nodes` name {node}, which was {mark}", hint=hint)
        hint = f"Resume {node}, or make room elsewhere and drain it again."
        return Refused(f"it is still on {node}, which was {mark}", hint=hint)

    def blocked(self, error: PreheatError) -> Step:
        return self._step("blocked", str(error), error=Failure.of(error))

    def stops(self) -> Iterator[Step]:
        if not self.is_active and is_running(self.surveyed, self.tenant.name):
            yield self._step("stop", f"it is not active until {self._next_edge}", restarts=True)

    def vacating(self) -> Step:
        return self._step("stop", "another service needs its room before it can move", restarts=True)

    def changes(self, fleet: Fleet, places: Places) -> tuple[tuple[Difference, ...], bool]:
        """With whether a deploy would also change its API key, of which the file says nothing."""
        name, state = self.tenant.name, self.surveyed.state(self.tenant.name)
        request = replace(self.tenant.request.for_replicas, keep_image=self._keeps_image, keep_key=True)
        # Another service may have a stopped one's GPUs and ports for now.
        is_back = not state.serving and is_as_recorded(self.surveyed, name, places)
        own = recorded_places(self.surveyed, name)[name] if is_back else None
        surveyed = with_keys(fleet, self.surveyed, name)
        draft = Preview(fleet, request, places[name].nodes, surveyed, unreported, own)
        changes = draft.changes
        if any(each.restarts for each in changes) or not state.current:
            refuse_rejected(state, draft, request, unreported)
        before, after = nodes_of(recorded_places(surveyed, name)), nodes_of(places)
        if state.current and not changes and self.tenant.request.nodes and not {*before} <= {*after}:
            changes = (
                Difference(what="nodes", before=", ".join(before), after=", ".join(after), restarts=True),
            )
        return changes, bool(state.current) and draft.passes_over_a_key

    def step(self, places: Places, changes: tuple[Difference, ...], new_key: bool = False) -> Step | None:
        state, recipe, nodes = (
            self.surveyed.state(self.tenant.name),
            self.tenant.request.recipe,
            nodes_of(places),
        )
        if changes and new_key and self.is_active:
            changes += (Difference(what="API key", before="as it is", after="this run's", restarts=True),)
        what = {"nodes": nodes, "changes": changes, "keep_image": self._keeps_image}
        what["digest"] = deploy_digest(recipe, nodes)
        why = "it differs from the file" if changes else "it is new" if state.current is None else None
        if why and self.is_active:
            return self._step(
                "deploy", why, restarts=bool(state.serving) and any(c.restarts for c in changes), **what
            )
        if why and not (self.staged and self.staged.digest == what["digest"]):
            return self._step("stage", f"{why}, and `preheat serve` deploys it at {self._next_edge}", **what)
        if self.is_active and (trouble := self._not_serving):
            return self._step("start", trouble, nodes=nodes)
        if self.staged and not why:
            return self._step("unstage", "the file no longer has the change that was staged")
        return None

    @property
    def _keeps_image(self) -> bool:
        current = self.surveyed.state(self.tenant.name).current
        return current is not None and names_same_image(current, self.tenant.request.recipe)

    @property
    def _not_serving(self) -> str | None:
        name = self.tenant.name
        if not self.surveyed.state(name).serving:
            return "it is stopped"
        for found in (judge(self.surveyed, record) for record in wanted_replicas(self.surveyed, name)):
            if found.condition not in (Condition.SERVING, Condition.CHANGING):
                return found.reason or f"{found.state.service} is {found.condition}"
        return "its replicas are out of step" if out_of_step(self.surveyed, name) else None

    @property
    def _next_edge(self) -> str:
        edge = self.tenant.hours and self.tenant.hours.next_edge(self.now)
        return f"{edge:%a %H:%M %Z}"

    def _step(self, action: Action, reason: str, **fields: Any) -> Step:
        return Step(action=action, service=self.tenant.name, cluster=self.cluster, reason=reason, **fields)


def names_same_image(current: Release, loaded: LoadedRecipe) -> bool:
    """A tag that has moved is no edit of the file. That is for the watch, which keeps to a window."""
    old, new = current.recipe.recipe, loaded.recipe
    is_pulled = not (old.docker_image_dir or new.docker_image_dir) and current.pins.image is not None
    return is_pulled and (old.docker_image, old.local_image) == (new.docker_image, new.local_image)
