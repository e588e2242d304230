"""The end of a search, however it came: its trials are removed, and what they displaced serves again."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass

from preheat.errors import Interrupted, LeaseLost, PreheatError
from preheat.progress import Progress, Report
from preheat.rollout.attempts import BootAttempts
from preheat.rollout.routing import route, route_ungated
from preheat.rollout.switch import Switch
from preheat.state.footprint import footprint
from preheat.state.hold import Hold
from preheat.state.lease import NodeBusy
from preheat.state.survey import Survey
from preheat.state.trials import awaits, searches
from preheat.tasks.boot import bring_up
from preheat.tasks.defining import stage_task
from preheat.tasks.delivery import resupply
from preheat.tasks.run import Run

_OVER = "the search is over"


class NotRestored(PreheatError):
    """A service that a search had stopped did not come back."""

    exit_code = 3


@dataclass
class Restoration:
    failure: NotRestored | None = None

    def require(self) -> None:
        if self.failure:
            raise self.failure


@contextlib.contextmanager
def restoring(run: Run, lease: Hold) -> Iterator[Restoration]:
    """A search that ran to its end has results to give, even if a service does not come back."""
    restoration = Restoration()
    try:
        yield restoration
    except LeaseLost:
        raise
    except BaseException as error:
        _after_an_error(run, lease, error)
        raise
    try:
        _end_or_hurry(run, lease)
    except NotRestored as failure:
        restoration.failure = failure


def _after_an_error(run: Run, lease: Hold, error: BaseException) -> None:
    try:
        _end_or_hurry(run, lease)
    except PreheatError as second:
        if isinstance(second, NotRestored) and isinstance(error, PreheatError):
            raise run.failed(
                error, ending="failed", exit_code=second.exit_code, restore_error=run.failure(second)
            ) from None
        run.reporter("interrupted")(Progress(f"the search was not wholly undone: {second}", warning=True))


def _end_or_hurry(run: Run, lease: Hold) -> None:
    """Ctrl-C at this point cuts short only the wait for the gates."""
    try:
        if lease.has_locked:
            end_search(run, lease)
    except Exception:
        raise
    except BaseException:
        with contextlib.suppress(PreheatError):
            for name in end_search(run, lease, gated=False):
                start = run.fleet.command("start", name.partition("#")[0])
                said = f"{name} is booting again; supervision or `{start}` gates it"
                run.reporter("interrupted")(Progress(said, warning=True))
        raise


def end_search(run: Run, lease: Hold, *, gated: bool = True) -> list[str]:
    """Returns the records that were started again. Unless they are `gated`, the next run sees to that."""
    # It cuts off the trials that are still at work.
    lease.resume()
    switch = Switch(lease.replica(lease.service))
    records = searches(switch.hold.surveyed).get(lease.service, [])
    rival = switch.hold.surveyed.holder_of(lease.service)
    if not records or (rival and rival.connected):
        return []
    with run.timed("remove trials") as report:
        for other in (Switch(lease.replica(name)) for name in records if name != lease.service):
            other.end_trial(report)
            other.forget_trials()
        boots = _start_again(switch, report) if switch.state.is_trial else []
    if gated or not boots:
        _gate(run, switch, boots)
    return [boot.plan.service for boot in boots]


def _start_again(switch: Switch, report: Report) -> list[BootAttempts]:
    """It waits for nothing, as a cancelled run is killed after 30 s."""
    switch.end_trial(report)
    boots = switch.turn_back(PreheatError(_OVER), report)
    route_ungated(switch.hold, [boot.release for boot in boots], report)
    return boots


def _gate(run: Run, switch: Switch, boots: list[BootAttempts]) -> None:
    """One that fails is left as any service that is down, for supervision or `start` to try again."""
    back, failures = [], []
    for boot in boots:
        try:
            with run.about(f"restore {boot.plan.service}"):
                resupply(run, switch.hold, boot.release)
                bring_up(run, boot)
            back.append(boot)
        except (Interrupted, LeaseLost):
            raise
        except PreheatError as error:
            failures.append((boot.plan.service, error))
    route(switch.hold, [boot.plan.service for boot in back], run.reporter("route"))
    if switch.state.is_trial:
        switch.forget_trials([boot.plan.service for boot in back])
    for name, first in failures:
        said = f"{name} did not come back: {first.message}"
        raise NotRestored(said, node=first.node, hint=first.hint, stage=first.stage, log=first.log)


def clear_search(run: Run, search: str, service: str | None) -> None:
    """For one that was killed, ahead of a run on `service`. If another run is at it, that one does."""

    def its_nodes(surveyed: Survey) -> list[str]:
        nodes = {node for name in searches(surveyed).get(search, ()) for node in footprint(surveyed, name)}
        return sorted(name for name in nodes if not surveyed.trouble_with(name))

    @stage_task("recover")
    def clear() -> None:
        report = run.reporter("recover")
        hold = Hold(run.fleet, search, "tidy", report)
        try:
            hold.take(its_nodes)
            report(Progress(f"removing the trials of {search}, a search that was interrupted", warning=True))
            end_search(run, hold, gated=service is not None and awaits(hold.surveyed, search, service))
        except NodeBusy:
            pass
        except Interrupted:
            raise
        except PreheatError as error:
            report(Progress(f"{search} was not wholly undone: {error}", warning=True))
        finally:
            with contextlib.suppress(PreheatError):
                hold.release()

    clear()
