"""The rehearsal: every node at once, while the old release serves."""

from __future__ import annotations

import contextlib

from preheat.diagnosis.start_errors import start_hint
from preheat.errors import Refused
from preheat.preflight.checks.problem import Problem, merged
from preheat.preflight.rehearsal.ranks import Rehearser
from preheat.progress import Progress
from preheat.rollout.change import Change
from preheat.spec.hardware import hardware_named
from preheat.state.hold import Hold
from preheat.tasks.defining import stage_task
from preheat.tasks.run import Run

STAGE = "rehearsal"
_WAY_PAST = "If the rehearsal is wrong, add `--set boot.rehearse=false`."


@stage_task(STAGE)
def _rehearse(run: Run, node: str, rehearser: Rehearser, refusals: list[Problem]) -> None:
    with run.timed(STAGE, node) as report:
        problems = rehearser.problems(run.fleet.node(node), report)
        for problem in (problem for problem in problems if problem.warning):
            report(Progress(" ".join(filter(None, [f"{problem}.", problem.hint])), warning=True))
        if definite := [problem for problem in problems if not problem.warning]:
            refusals += definite
            raise _refusal(definite)


def rehearse(run: Run, hold: Hold, change: Change, *, flags: bool = False) -> None:
    """With `flags`, they are tried even if the change stops nothing."""
    surveyed, old = hold.surveyed, hold.state().serving
    running = {unit.service for unit in surveyed.units if unit.running}
    rehearser = Rehearser(
        change.target,
        serving=old if old and surveyed.runs(old) else None,
        stops_something=flags
        or (not change.beside and bool(change.foreign or running & {hold.service, *change.displaced})),
        explain=start_hint,
    )
    refusals: list[Problem] = []
    nodes = filter(rehearser.has_work_on, change.target.plan.nodes)
    # On unified memory it takes of what a neighbour measures while it boots.
    plan = change.target.plan
    disturbs = rehearser.stops_something and hardware_named(plan.hardware).unified_memory
    turn = hold.booting(plan, run.reporter(STAGE)) if disturbs else contextlib.nullcontext()
    try:
        with turn:
            run.join([_rehearse.submit(run, node, rehearser, refusals) for node in nodes])
    except Refused:
        if not refusals:
            raise
        raise _refusal(sorted(refusals, key=lambda problem: problem.node or "")) from None


def _refusal(problems: list[Problem]) -> Refused:
    first, *others = merged(problems)
    hints = dict.fromkeys(filter(None, [first.hint, *(problem.hint for problem in others), _WAY_PAST]))
    message = "\n".join([first.message, *map(str, others)])
    node = next(problem.node for problem in problems)
    return Refused(message, node=node, hint=" ".join(hints), stage=STAGE)
