"""The way back from any failure after the old release was stopped."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from preheat.errors import GateFailed, LeaseLost, NodeUnreachable, PreheatError
from preheat.nodes.docker_link import DockerError
from preheat.progress import Progress
from preheat.rollout.admission import refuse_if_moved_on
from preheat.rollout.attempts import BootAttempts
from preheat.rollout.outcome import RunFailed
from preheat.rollout.routing import route
from preheat.rollout.switch import Switch
from preheat.state.condition import Condition, assess
from preheat.state.hold import Choose
from preheat.state.serving import Effort
from preheat.state.survey import survey
from preheat.tasks.boot import bring_up
from preheat.tasks.defining import stage_task
from preheat.tasks.delivery import resupply
from preheat.tasks.lock import locked
from preheat.tasks.run import Run

NOT_RESTORED = 3


@contextlib.contextmanager
def switching(
    run: Run, doing: str, choose: Choose, seen: int | None = None, replica: str | None = None
) -> Iterator[Switch]:
    """Lock the nodes that `choose` wants. Whatever fails inside, what served before is put back."""
    with locked(run, doing, choose, replica=replica) as hold:
        refuse_if_moved_on(hold.state(), seen)
        switch = Switch(hold)
        run.before = run.before or switch.state.current
        with never_left_down(run, switch):
            yield switch


@contextlib.contextmanager
def never_left_down(run: Run, switch: Switch) -> Iterator[None]:
    try:
        yield
    except RunFailed:
        raise
    except LeaseLost as error:
        raise _overtaken(run, switch, error) from None
    except PreheatError as error:
        if not switch.must_undo:
            serving = switch.state.serving
            raise run.failed(
                error, serving if serving and switch.hold.surveyed.runs(serving) else None
            ) from None
        raise _roll_back(run, switch, error) from None
    except Exception as error:
        if not switch.must_undo:
            raise
        bug = PreheatError(f"preheat failed unexpectedly: {error!r}", hint="The run's log has the traceback.")
        raise _roll_back(run, switch, bug) from error
    except BaseException:
        _hurry_back(run, switch)
        raise


def _roll_back(run: Run, switch: Switch, error: PreheatError) -> RunFailed:
    run.prefix += "rollback "
    try:
        try:
            boots = _restore(run, switch, error)
        except LeaseLost:
            raise
        except PreheatError as second:
            return _not_restored(run, switch, error, second)
        return _restored(run, switch, error, boots)
    except LeaseLost as lost:
        return _overtaken(run, switch, lost)
    except BaseException:
        _hurry_back(run, switch)
        raise


def _restore(run: Run, switch: Switch, error: PreheatError) -> list[BootAttempts]:
    @stage_task("rollback")
    def restore() -> list[BootAttempts]:
        with run.timed("launch") as report:
            boots = switch.turn_back(error, report)
        for boot in boots:
            resupply(run, switch.hold, boot.release)
            bring_up(run, boot)
        return boots

    return restore()


def _restored(run: Run, switch: Switch, error: PreheatError, boots: list[BootAttempts]) -> RunFailed:
    wanted, serving, spared = switch.stopped_something, switch.state.serving, switch.state.beside
    downtime = switch.restored(boots, error.message, _is_blameless(error))
    route(switch.hold, [boot.plan.service for boot in boots], run.reporter("route"))
    if spared:
        return run.failed(error, spared, ending="rolled_back", exit_code=1, overlapped=True, **downtime)
    if not wanted and serving and switch.hold.surveyed.runs(serving):
        # It was the running release itself that was relaunched.
        return run.failed(error, ending="failed", exit_code=NOT_RESTORED)
    ending = "rolled_back" if wanted else "failed"
    return run.failed(error, boots[0].release if boots else None, ending=ending, exit_code=1, **downtime)


def _not_restored(run: Run, switch: Switch, error: PreheatError, second: PreheatError) -> RunFailed:
    wanted, spared = switch.stopped_something, switch.state.beside
    said = f"{error.message}; and then: {second}"
    switch.give_up(said, settled=isinstance(second, GateFailed), blameless=_is_blameless(error))
    if not wanted:
        run.reporter("rollback")(Progress(f"a rank may be left behind: {second}", warning=True))
        return run.failed(error, spared, ending="failed", exit_code=1)
    return run.failed(error, ending="failed", exit_code=NOT_RESTORED, restore_error=run.failure(second))


def _overtaken(run: Run, switch: Switch, error: LeaseLost) -> RunFailed:
    """Another run has had the nodes. What this one remembers of them is out of date, so it looks."""
    run.fleet.restart()
    service = switch.hold.service
    found = assess(run.fleet, survey(run.fleet, about=service), service, Effort.HEALTH)
    error.message += f"; {service} is {found.condition} now" + (f": {found.reason}" if found.is_down else "")
    serving = found.release if found.condition is Condition.SERVING else None
    return run.failed(error, serving, exit_code=NOT_RESTORED if switch.begun and found.is_down else 1)


def _is_blameless(error: PreheatError) -> bool:
    return (
        error.blameless if isinstance(error, GateFailed) else isinstance(error, NodeUnreachable | DockerError)
    )


def _hurry_back(run: Run, switch: Switch) -> None:
    """A cancelled run is killed after 30 s, so it starts the old ranks and leaves their gates to the next."""
    report = run.reporter("interrupted")
    try:
        if switch.hurry_back(report):
            command = run.fleet.command("start", switch.hold.service.partition("#")[0])
            report(Progress(f"the previous release is booting again; `{command}` gates it", warning=True))
    except PreheatError as error:
        report(Progress(f"the next run will undo this one: {error}", warning=True))
