"""What a round of supervision does at the edges of a service's `active` hours. It is no flow itself."""

import functools
import time
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime

from prefect import State, get_run_logger

from preheat.errors import PreheatError
from preheat.flows.healing import Healer
from preheat.progress import human_seconds
from preheat.rollout.outcome import RunFailed
from preheat.spec.hours import Hours
from preheat.state.lease import Holder
from preheat.state.shifts import Shift, Staged, answering, note_shift
from preheat.state.survey import Survey, survey
from preheat.upkeep.alerts import Fault, NodesDown
from preheat.upkeep.backoff import Backoff
from preheat.upkeep.shifts import Due, due, is_running

_PATIENCE_S = 600
_LOOK_EVERY_S = 2


class _Opening(Backoff):
    """Apart from healing's, so that a start each morning is not taken for a crash loop."""

    file = "opening.json"


@dataclass(frozen=True)
class _Seen:
    surveyed: Survey
    shift: Shift
    is_open: bool
    due: Due


@dataclass(frozen=True)
class Timekeeper:
    """The other flows are imported late, as most rounds find nothing to do."""

    healer: Healer
    hours: Hours
    others: Mapping[str, Hours]
    """The cluster's other services that have hours. Their own rounds stop them."""

    def keep(self) -> State[str] | None:
        """None if the service should run, or has been started by hand, and so is supervised as any other."""
        this = self.healer.this
        try:
            ending = self._keep()
        except RunFailed:
            raise
        except PreheatError as error:
            return this.badly("Unchecked", error, "unreachable")
        if ending and not ending.is_failed() and ending.name != "Locked":
            this.mended("down", "check")
        return ending

    def _keep(self) -> State[str] | None:
        this, seen = self.healer.this, self._look()
        if seen.due is Due.START and self._waited_for_others(seen.surveyed):
            seen = self._look()
        if seen.due is not Due.NOTHING and (holder := _at_work(seen.surveyed, this.service)):
            return this.well("Locked", f"{holder} is at work on it or its nodes")
        if seen.due is Due.START:
            return self._open(seen.surveyed, seen.shift.staged)
        if seen.due is Due.STOP:
            self._close()
        if seen.due is not Due.NOTHING:
            note_shift(this.fleet, seen.surveyed, this.service, seen.is_open, seen.shift.staged)
        if seen.due is Due.STOP:
            return this.well("Stopped", f"its hours ended, and it is not active{self._until}")
        if not (seen.is_open or is_running(seen.surveyed, this.service)):
            return this.well("Inactive", f"it is not active{self._until}")
        return None if self.healer.heal else this.well("Unsupervised", "only its hours are kept")

    def _look(self) -> _Seen:
        fleet, service = self.healer.run.fleet, self.healer.this.service
        surveyed = survey(fleet, about=service)
        if not answering(fleet, surveyed):
            raise NodesDown(list(surveyed.unreachable.values()))
        surveyed.sound(service)
        return self._seen(surveyed, service, self.hours)

    def _seen(self, surveyed: Survey, service: str, hours: Hours) -> _Seen:
        shift, now = Shift.read(self.healer.run.fleet, surveyed, service), datetime.now(UTC)
        wanted = due(hours, now, shift, surveyed.state(service), is_running(surveyed, service))
        return _Seen(surveyed, shift, hours.is_open(now), wanted)

    def _waited_for_others(self, surveyed: Survey) -> bool:
        """In the end it goes on, and the start says what is in its way."""
        fleet, deadline = self.healer.run.fleet, time.monotonic() + _PATIENCE_S
        if not (leaving := self._leaving(surveyed)):
            return False
        get_run_logger().info("Waiting for %s to stop", ", ".join(leaving))
        while leaving and time.monotonic() < deadline and not fleet.stopping.wait(_LOOK_EVERY_S):
            leaving = self._leaving(survey(fleet, hurried=True))
        return True

    def _leaving(self, surveyed: Survey) -> list[str]:
        others = {name: self._seen(surveyed, name, hours) for name, hours in self.others.items()}
        return [
            name
            for name, its in others.items()
            if its.due is Due.STOP or (its.due is Due.NOTE and not its.is_open and surveyed.holder_of(name))
        ]

    def _close(self) -> None:
        from preheat.flows.stop import stop

        healer = self.healer
        with healer.this.attempting(self._fault, "its hours have ended"):
            stop(healer.this.service, healer.cluster, healer.credentials)

    def _open(self, surveyed: Survey, staged: Staged | None) -> State[str]:
        this, fleet, service = self.healer.this, self.healer.run.fleet, self.healer.this.service
        began, nodes = self.hours.last_edge(datetime.now(UTC)), answering(fleet, surveyed)
        backoff = _Opening.read(nodes, service).about(str(began))
        if wait := backoff.seconds_left(time.time()):
            said = f"its hours have begun, and it could not be started; next in {human_seconds(wait)}"
            error = PreheatError(said, hint=f"`{fleet.command('start', service)}` or a deploy tries at once.")
            return this.badly("BackingOff", error, "crash_loop", self._fault)
        # Before, so that an attempt that is killed counts; and after, so that the wait starts from its end.
        backoff.attempted(time.time()).write(nodes, service)
        try:
            with this.attempting(self._fault, "its hours have begun"):
                ending = self._launch(surveyed, staged)
        except PreheatError:
            backoff.attempted(time.time()).write(nodes, service)
            raise
        backoff.model_copy(update={"attempts": 0}).write(nodes, service)
        # A boot may outlast the hours. Noted as active, it is stopped by the next round.
        note_shift(fleet, surveyed, service, True)
        return this.well(ending, f"its hours began, and it is active{self._until}")

    def _launch(self, surveyed: Survey, staged: Staged | None) -> str:
        from preheat.flows.deploy import deploy
        from preheat.flows.start import start

        healer, service = self.healer, self.healer.this.service
        has_release = surveyed.state(service).current is not None
        if staged and self._deployed(surveyed, staged, has_release):
            return "Deployed"
        if has_release:
            start(service, healer.cluster, credentials=healer.credentials)
            return "Started"
        if not healer.recipe:
            raise PreheatError(
                f"{service} is not deployed", hint="Deploy it, or give its supervision a recipe."
            )
        deploy(
            healer.recipe,
            healer.cluster,
            service,
            healer.nodes,
            credentials=healer.credentials,
            **healer.overrides,
        )
        return "Deployed"

    def _deployed(self, surveyed: Survey, staged: Staged, has_release: bool) -> bool:
        """If the staged change fails, the recorded release is better than none."""
        try:
            self._deploy_staged(staged)
        except RunFailed as failure:
            if not has_release:
                raise
            if failure.stage != "lock":
                note_shift(self.healer.run.fleet, surveyed, self.healer.this.service, False)
            return False
        return True

    def _deploy_staged(self, staged: Staged) -> None:
        """The nodes that `apply` chose for it may have been taken since."""
        from preheat.flows.deploy import deploy

        healer = self.healer
        given = {"credentials": healer.credentials, "keep_image": staged.keep_image}
        on = functools.partial(deploy, staged.recipe, healer.cluster, healer.this.service, **given)
        try:
            on(list(staged.nodes))
        except RunFailed as failure:
            if failure.stage != "lock" or healer.nodes:
                raise
            on(None)

    @property
    def _fault(self) -> Fault:
        return Fault("check", self.healer.this.service, "window")

    @property
    def _until(self) -> str:
        edge = self.hours.next_edge(datetime.now(UTC))
        return f" until {edge:%a %H:%M %Z}" if edge else ""


def _at_work(surveyed: Survey, service: str) -> Holder | None:
    leases = (holder for node, holder in surveyed.leases.items() if node in surveyed.state(service).nodes)
    return surveyed.holder_of(service) or next(leases, None)
