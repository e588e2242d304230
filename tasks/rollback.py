"""The way back from any failure after the old release was stopped."""

from __future__ import annotations

import contextlib
import shlex
from collections.abc import Iterator

from preheat.errors import GateFailed, LeaseLost, PreheatError
from preheat.progress import Progress
from preheat.rollout import undo
from preheat.rollout.attempts import Boot
from preheat.rollout.outcome import RunFailed
from preheat.state.hold import Hold
from preheat.tasks.boot import bring_up
from preheat.tasks.defining import stage_task
from preheat.tasks.run import Run

_NOT_RESTORED = 3


@contextlib.contextmanager
def never_left_down(run: Run, hold: Hold) -> Iterator[None]:
    """Whatever fails inside, what served before is put back."""
    try:
        yield
    except LeaseLost as error:
        raise run.failed(error, exit_code=_NOT_RESTORED if hold.switching else 1) from None
    except PreheatError as error:
        if not _must_undo(hold):
            serving = hold.state().serving
            raise run.failed(error, serving if serving and hold.seen.runs(serving) else None) from None
        raise _roll_back(run, hold, error) from None
    except Exception as error:
        if not _must_undo(hold):
            raise
        bug = PreheatError(f"preheat failed unexpectedly: {error!r}", hint="The run's log has the traceback.")
        raise _roll_back(run, hold, bug) from error
    except BaseException:
        _hurry_back(run, hold)
        raise


def _must_undo(hold: Hold) -> bool:
    """Ranks that an earlier run left up may be serving, and a typo in this one is no reason to kill them."""
    journal = hold.state().journal
    return journal is not None and (hold.switching or not hold.seen.runs(journal.target))


def _roll_back(run: Run, hold: Hold, error: PreheatError) -> RunFailed:
    journal, reason = hold.state().journal, run.failure(error).message
    assert journal
    wanted = bool(journal.restore or journal.taken_over)
    run.prefix = "rollback "
    try:
        boots = _restore(run, hold, error)
    except PreheatError as second:
        if not isinstance(second, LeaseLost):
            undo.close(
                hold,
                hold.service,
                "failed",
                f"{reason}; and then: {second}",
                settled=isinstance(second, GateFailed),
            )
        if not wanted:
            run.reporter("rollback")(Progress(f"a rank may be left behind: {second}", warning=True))
            return run.failed(error, ending="failed", exit_code=1)
        return run.failed(error, ending="failed", exit_code=_NOT_RESTORED, restore_error=run.failure(second))
    except BaseException:
        _hurry_back(run, hold)
        raise
    downtime = max(filter(None, (boot.downtime for boot in boots)), default=None)
    ending = "rolled_back" if wanted else "failed"
    undo.close(hold, hold.service, ending, reason, downtime)
    if not wanted and (serving := hold.state().serving) and hold.seen.runs(serving):
        # It was the running release itself that was relaunched.
        return run.failed(error, ending=ending, exit_code=_NOT_RESTORED)
    return run.failed(
        error, boots[0].release if boots else None, ending=ending, exit_code=1, downtime_s=downtime
    )


def _restore(run: Run, hold: Hold, error: PreheatError) -> list[Boot]:
    @stage_task("rollback")
    def restore() -> list[Boot]:
        with run.timed("launch") as report:
            hold.resume()
            journal = hold.state().journal
            if (
                journal
                and journal.action == "deploy"
                and isinstance(error, GateFailed)
                and not journal.undoing
            ):
                undo.reject(hold, journal.target, run.failure(error).message)
            boots = [Boot(hold, old, restoring=True) for old in undo.turn_back(hold, hold.service, report)]
        for boot in boots:
            bring_up(run, boot)
        return boots

    return restore()


def _hurry_back(run: Run, hold: Hold) -> None:
    """A cancelled run is killed after 30 s, so it starts the old ranks and leaves their gates to the next."""
    report, journal = run.reporter("interrupted"), hold.state().journal
    try:
        hold.resume()
        # Ranks of the recorded release itself are the way back already.
        if not (journal and _must_undo(hold)) or journal.target.id == getattr(
            hold.state().serving, "id", None
        ):
            return
        if undo.turn_back(hold, hold.service, report):
            command = f"preheat start {shlex.quote(hold.service)}"
            report(Progress(f"the previous release is booting again; `{command}` gates it", warning=True))
        if hold.service not in journal.restore:
            undo.close(hold, hold.service, "failed", f"the {journal.action} was interrupted")
    except PreheatError as error:
        report(Progress(f"the next run will undo this one: {error}", warning=True))
