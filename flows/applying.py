"""The subflow for each step of an apply. It calls the other flows, and is none itself."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from prefect import get_run_logger

from preheat import progress
from preheat.errors import PreheatError
from preheat.flows.deploy import deploy
from preheat.flows.prefetch import prefetch
from preheat.flows.remove import remove
from preheat.flows.start import start
from preheat.flows.stop import stop
from preheat.progress import Listener, Progress
from preheat.rollout.outcome import Outcome
from preheat.server.applying import Target
from preheat.state.shifts import Staged, note_shift, standing_of
from preheat.upkeep.apply.steps import Step, Wanted, staging


def take_steps(target: Target) -> list[Step]:
    """Each with its result. One that fails does not keep the others from being taken."""
    steps = [_taken(target, step) for step in target.proposal.steps]
    for number, step in enumerate(steps):
        if _may_pass_now(step, steps[number + 1 :]):
            steps[number] = _taken(target, step)
    stopped = {step.service for step in steps if step.action == "stop" and step.result and not step.failure}
    for step in [
        step for step in steps if step.action == "deploy" and step.failure and step.service in stopped
    ]:
        reason = "it was stopped to move, and its deploy failed"
        steps.append(
            _taken(target, Step(action="start", service=step.service, cluster=step.cluster, reason=reason))
        )
    return steps


def _may_pass_now(step: Step, later: list[Step]) -> bool:
    """A later deploy may have given up the model's name at the gateway, or a port."""
    refused = step.result and step.result.outcome == "refused" and step.result.error
    is_taken = bool(refused and (refused.stage == "lock" or "is taken at the gateway" in refused.message))
    return is_taken and any(each.action == "deploy" and each.changes and not each.failure for each in later)


def _taken(target: Target, step: Step) -> Step:
    if step.action == "blocked":
        return step
    get_run_logger().info(
        "%s %s on %s: %s", step.action.capitalize(), step.service, step.cluster, step.reason
    )
    try:
        with _heard_as(step.service):
            result = _subflow(target, step)
        _note(target, step)
    except PreheatError as error:
        result = Outcome.of_error(error)
    return step.model_copy(update={"result": result})


def _subflow(target: Target, step: Step) -> Outcome:
    wanted, name, cluster = target.wanted(step.service), step.service, target.ref
    if wanted is None:
        return remove(name, cluster, credentials=target.site.credentials)
    match step.action:
        case "stop":
            return stop(name, cluster, wanted.credentials)
        case "start":
            return start(name, cluster, credentials=wanted.credentials)
        case "unstage":
            return Outcome(outcome="unchanged", service=name, cluster=step.cluster)
    return _with_its_recipe(target, step, wanted)


def _with_its_recipe(target: Target, step: Step, wanted: Wanted) -> Outcome:
    request, given = wanted.tenant.request, {"recipe": wanted.recipe, **wanted.overrides}
    where = {"cluster": target.ref, "service": step.service, "credentials": wanted.credentials}
    nodes: list[str] | None = list(step.nodes)
    if step.action == "deploy" and step.keep_image:
        # A deploy does not take `image` with `keep_image`, and the recipe's file may name none.
        given = ({"recipe": request.recipe} if "image" in given else given) | {"keep_image": True}
    if step.action == "deploy" and step.service in target.proposal.staying and not request.nodes:
        # With none named, a change in place may boot beside the old release.
        nodes = None
    flow: Callable[..., Outcome] = deploy if step.action == "deploy" else prefetch
    return flow(**given | where, nodes=nodes)


def _note(target: Target, step: Step) -> None:
    """So that `serve` knows a stop for one of the service's hours, and finds what is staged."""
    wanted, found = target.wanted(step.service), target.found
    if not (wanted and (wanted.tenant.hours or step.action == "unstage")):
        return
    staged: Staged | None = target.proposal.staged.get(step.service) if step.action == "stop" else None
    if step.action == "stage":
        staged = staging(step, wanted, standing_of(found.surveyed.state(step.service)))
    is_active = step.action in ("deploy", "start")
    note_shift(found.fleet, found.surveyed, step.service, is_active, staged)


@contextlib.contextmanager
def _heard_as(service: str) -> Iterator[None]:
    whole = progress.listener.get()
    heard = progress.listener.set(whole and _Named(whole, service))
    try:
        yield
    finally:
        progress.listener.reset(heard)


@dataclass(frozen=True)
class _Named:
    """Tells of a subflow's stages under its service's name, as part of the one run."""

    whole: Listener
    service: str

    def run_began(self, url: str) -> None:
        pass

    def stage_began(self, stage: str, node: str | None) -> None:
        self.whole.stage_began(self._titled(stage), node)

    def stage_progressed(self, stage: str, node: str | None, progress: Progress) -> None:
        self.whole.stage_progressed(self._titled(stage), node, progress)

    def stage_ended(self, stage: str, node: str | None, seconds: float, ok: bool) -> None:
        self.whole.stage_ended(self._titled(stage), node, seconds, ok)

    def run_ended(self, outcome: object) -> None:
        pass

    def _titled(self, stage: str) -> str:
        return stage if stage.startswith(f"{self.service}#") else f"{self.service} {stage}"
