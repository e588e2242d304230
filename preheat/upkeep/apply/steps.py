"""The steps that make one cluster match a serve file, and their order. It asks no node."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from preheat.placement.tenants import Tenant
from preheat.placement.together import Arrangement
from preheat.record import Record
from preheat.rollout.outcome import Failure, Outcome
from preheat.spec.bundle import packed
from preheat.state.differences import Difference
from preheat.state.shifts import Staged

_DOWN = 3

Action = Literal["remove", "stop", "deploy", "start", "stage", "unstage", "blocked"]


class Step(Record):
    action: Action
    """`stage` prefetches, and leaves the deploy for the service's hours. `blocked` has an `error`."""
    service: str
    cluster: str
    reason: str
    nodes: tuple[str, ...] = ()
    changes: tuple[Difference, ...] = ()
    restarts: bool = False
    """Whether it takes down or relaunches ranks that run."""
    keep_image: bool = False
    digest: str | None = None
    """Of the recipe and the nodes."""
    error: Failure | None = None
    result: Outcome | None = None
    """How its subflow ended, once it has run."""

    @property
    def key(self) -> str:
        """A run is given these, so that it does only what was shown."""
        return " ".join(filter(None, [self.action, f"{self.service}@{self.cluster}", self.digest]))

    @property
    def failure(self) -> Failure | None:
        return self.error or (self.result.error if self.result else None)

    @property
    def ending(self) -> str:
        """How it went, in a few words."""
        result = self.result
        if result is None:
            return "it was not applied"
        if result.error:
            fate = "is DOWN" if result.exit_code == _DOWN else "serves as before" if result.release else None
            return f"the {self.action} {'was refused' if result.exit_code == 2 else 'failed'}" + (
                f", and it {fate}" if fate else ""
            )
        done = {"stage": "staged", "unstage": "unstaged"}.get(self.action, result.outcome)
        return f"{done}, and serves {result.model} at {result.endpoint}/v1" if result.endpoint else done


@dataclass(frozen=True)
class Wanted:
    """A listed service, and how its flows are called."""

    tenant: Tenant
    recipe: str
    overrides: Mapping[str, Any]
    credentials: str | None = None

    @property
    def name(self) -> str:
        return self.tenant.name


class Applied(Outcome):
    """How an apply ended. `apply --json` prints this, and the flow returns it."""

    differs: bool = False
    """Whether anything differed from the file when it was looked at."""
    steps: tuple[Step, ...] = ()
    unchanged: tuple[str, ...] = ()
    """As SERVICE@CLUSTER."""
    left_alone: dict[str, str] = {}  # noqa: RUF012
    """The services that the file does not list and that stay, with why."""


def in_order(steps: Sequence[Step], arrangement: Arrangement) -> list[Step]:
    """Removals and stops free room first. A change in place comes last, as it may borrow spare nodes."""
    turn = {name: number for number, name in enumerate(arrangement.placed)}
    phase = {"blocked": 0, "remove": 1, "stop": 2, "deploy": 3, "start": 3, "stage": 4, "unstage": 4}
    return sorted(steps, key=lambda step: (phase[step.action], turn.get(step.service, len(turn))))


def concluded(before: Applied, taken: Sequence[Step]) -> Applied:
    """Exit code 3 if a service was left down, 2 if all that was tried was refused, and else 1 or 0."""
    said = "; ".join(f"{step.service}: {step.ending}" for step in taken) or "nothing differs from the file"
    fields: dict[str, Any] = {"steps": tuple(taken), "message": said}
    if not (failed := [step for step in taken if step.failure]):
        return before.model_copy(update=fields | {"outcome": "applied" if taken else "unchanged"})
    codes = {step.result.exit_code if step.result else 2 for step in taken}
    code = _DOWN if _DOWN in codes else 2 if codes == {2} else 1
    why = "; ".join(f"{step.service}: {step.failure}" for step in failed)
    first = failed[0].failure
    error = Failure(stage=first and first.stage, node=None, message=why, hint=first and first.hint)
    fields |= {"outcome": "refused" if code == 2 else "failed", "exit_code": code, "error": error}
    return before.model_copy(update=fields)


def staging(step: Step, wanted: Wanted, over: str) -> Staged:
    recipe = wanted.tenant.request.recipe
    return Staged(recipe=packed(recipe) or recipe, nodes=step.nodes, keep_image=step.keep_image, over=over)
