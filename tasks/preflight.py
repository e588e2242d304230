"""Preflight: every node at once, and then one refusal for all that was found."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from preheat.errors import Refused
from preheat.preflight.checklist import Preflight, Problem, refuse_on
from preheat.progress import Progress
from preheat.tasks.defining import stage_task
from preheat.tasks.run import Run


@stage_task("preflight")
def _check(
    run: Run, node: str, look: Callable[[], list[Problem]], keep: Callable[[list[Problem]], None]
) -> None:
    with run.timed("preflight", node) as report:
        problems = look()
        keep(problems)
        for problem in (problem for problem in problems if problem.warning):
            report(Progress(" ".join(filter(None, [f"{problem}.", problem.hint])), warning=True))
        refuse_on(problems)


def preflight(run: Run, checks: Preflight, nodes: Sequence[str]) -> None:
    def of(name: str) -> Callable[[], list[Problem]]:
        return lambda: checks.check(run.fleet.node(name))

    looks = [*((name, of(name)) for name in nodes), ("all nodes", checks.check_together)]
    found: list[list[Problem]] = [[] for _ in looks]
    futures = [
        _check.submit(run, name, look, into.extend) for (name, look), into in zip(looks, found, strict=True)
    ]
    try:
        run.join(futures)
    except Refused:
        refuse_on(problem for problems in found for problem in problems)
        raise
