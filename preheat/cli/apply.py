"""`preheat apply`."""

import os
import sys
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter
from rich.console import Console
from rich.text import Text

from preheat.cli.options import JsonOption
from preheat.cli.output import agreed, err, out, print_error, print_json, print_warning, printable
from preheat.errors import Refused
from preheat.rollout.outcome import Failure, Outcome
from preheat.server.applying import looked_at
from preheat.upkeep.apply.steps import Applied, Step, concluded

_PAGE = 80
_STYLES = {"remove": "bold red", "blocked": "bold red", "stop": "bold yellow"}


def apply(
    serve_file: Annotated[
        Path, Parameter(help="The file that lists the services, as `preheat serve` takes it.")
    ],
    /,
    *,
    check: bool = False,
    yes: bool = False,
    json: JsonOption = False,
) -> int:
    """Make the clusters match a serve file. It removes only services that the file has had.

    Args:
        check: Only show the differences, and exit 1 if there are any.
        yes: Do not ask. Off a terminal, nothing is changed without it.
    """
    console = err if json else out
    with looked_at(serve_file) as application:
        found = application.summary()
        _show(found, console)
        keys = [step.key for step in found.steps if step.action != "blocked"]
        if check:
            return _ended(found.model_copy(update={"exit_code": int(found.differs)}), json)
        if not found.steps:
            application.remember()
    if not keys:
        return _ended(concluded(found, found.steps), json)
    if not yes and (refusal := _ask()):
        print_error(refusal.message, hint=refusal.hint)
        refused = {"outcome": "refused", "exit_code": refusal.exit_code, "error": Failure.of(refusal)}
        return _ended(found.model_copy(update=refused), json)
    return _report(_run(serve_file, keys), console, json)


def _ask() -> Refused | None:
    if not sys.stdin.isatty():
        return Refused("nothing was changed, as nobody is here to ask", hint="Pass --yes to go on.")
    return None if agreed("Take these steps?") else Refused("nothing was changed")


def _run(serve_file: Path, keys: list[str]) -> Outcome:
    from preheat.cli.running import run_flow

    return run_flow("apply", serve_file=os.path.abspath(serve_file), only=keys)


def _show(found: Applied, console: Console) -> None:
    for warning in found.warnings:
        print_warning(warning)
    for step in found.steps:
        title = printable(f"{step.service} on {step.cluster}")
        console.print(
            Text.assemble((f"{step.action:<8}", _STYLES.get(step.action, "bold green")), (title, "bold"))
        )
        for line in _details(step):
            _indented(console, " " * 8, line)
    for name in found.unchanged:
        _indented(console, "same    ", _on(name))
    for name, why in found.left_alone.items():
        _indented(console, "leave   ", f"{_on(name)}: {why}")
    count = len({(step.service, step.cluster) for step in found.steps})
    console.print(f"{count or 'No'} service{'s differ' if count > 1 else ' differs'} from the file.")


def _details(step: Step) -> Iterator[str]:
    where = (
        f"; it takes {', '.join(step.nodes)}"
        if step.action in ("deploy", "stage") and not step.changes
        else ""
    )
    effects = {
        "deploy": "; it restarts" if step.restarts else "",
        "remove": "; it is stopped" * step.restarts,
    }
    yield step.reason + where + effects.get(step.action, "")
    yield from map(str, step.changes)
    if step.error and step.error.hint:
        yield step.error.hint


def _report(outcome: Outcome, console: Console, json: bool) -> int:
    steps = outcome.steps if isinstance(outcome, Applied) else ()
    if outcome.error and not steps:
        print_error(str(outcome.error), hint=outcome.error.hint, log=outcome.error.log)
    for step in steps:
        for failure in filter(None, (step.failure, step.result.restore_error if step.result else None)):
            print_error(f"{step.service}: {failure}", hint=failure.hint, log=failure.log)
    if steps or not outcome.error:
        said = "not every service matches the file" if outcome.error else "the services match the file"
        console.print(Text(said, style="bold red" if outcome.error else "bold green"))
    for step in steps:
        _indented(console, "  ", f"{step.service}: {step.ending}")
    return _ended(outcome, json)


def _ended(outcome: Outcome, json: bool) -> int:
    if json:
        print_json(outcome.model_dump(mode="json"))
    return outcome.exit_code


def _on(name: str) -> str:
    return " on ".join(name.rsplit("@", 1))


def _indented(console: Console, lead: str, text: str) -> None:
    width, rest = console.width if console.is_terminal else _PAGE, " " * (len(lead) + 2)
    lines = textwrap.TextWrapper(width, lead, rest, break_long_words=False, break_on_hyphens=False)
    console.print(lines.fill(printable(text)))
