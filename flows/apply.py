"""Make clusters match a serve file."""

from pathlib import Path

from prefect.runtime import flow_run

from preheat import progress
from preheat.errors import PreheatError, Refused
from preheat.flows.applying import take_steps
from preheat.rollout.outcome import Outcome, RunFailed
from preheat.server.applying import looked_at
from preheat.server.attach import current_server
from preheat.tasks.announcing import announce_outcome
from preheat.tasks.defining import service_flow
from preheat.tasks.in_time import publish_markdown
from preheat.tasks.markdown import inline
from preheat.tasks.reporting.names import tag_run
from preheat.upkeep.apply.steps import Applied, concluded


@service_flow("apply")
def apply(serve_file: str, only: list[str] | None = None) -> Applied:
    """Deploy, start, stop and remove services until their clusters match a serve file. It does not ask.

    Args:
        serve_file: The file's path.
        only: For automation: refuse if it would take any step but these.
    """
    server, listener = current_server(), progress.listener.get()
    url = server.run_url(flow_run.id) if server and flow_run.id else None
    if listener and url:
        listener.run_began(url)
    tag_run()
    try:
        outcome = _apply(Path(serve_file), only)
    except PreheatError as error:
        outcome = Applied(**dict(Outcome.of_error(error)))
    outcome = outcome.model_copy(update={"run_url": url})
    tag_run(*(name for step in outcome.steps for name in (step.cluster, step.service)))
    if listener:
        listener.run_ended(outcome)
    publish_markdown("summary", inline(outcome.message or outcome.sentence), _report(outcome))
    announce_outcome(outcome)
    if outcome.error:
        raise RunFailed(outcome)
    return outcome


def _apply(path: Path, only: list[str] | None) -> Applied:
    with looked_at(path) as application:
        steps = [step for step in application.steps if step.action != "blocked"]
        if only is not None and (news := [step for step in steps if step.key not in only]):
            what = ", ".join(f"{step.action} {step.service}" for step in news)
            raise Refused(f"things have changed since the steps were shown: {what}", hint="Apply again.")
        # First, so that a service which an interrupted run has deployed is known to be the file's.
        application.remember()
        taken = [step for target in application.targets for step in take_steps(target)]
        return concluded(application.summary(), taken)


def _report(outcome: Applied) -> str:
    lines = ["# Apply", "", "" if outcome.steps else inline(outcome.message or outcome.sentence), ""]
    for step in outcome.steps:
        title = inline(f"{step.action} {step.service} on {step.cluster}")
        url = step.result and step.result.run_url
        lines.append(f"- {f'[{title}]({url})' if url else title}: {inline(f'{step.reason}; {step.ending}')}")
        lines += [f"  - {inline(str(change))}" for change in step.changes]
    lines += [f"- {inline(name)} is unchanged" for name in outcome.unchanged]
    lines += [f"- {inline(f'{name} is left alone: {why}')}" for name, why in outcome.left_alone.items()]
    return "\n".join(lines)
