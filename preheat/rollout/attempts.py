"""One release's attempts to come up: their deadlines, their diagnosis and their compile cache."""

from __future__ import annotations

import contextlib
import math
import time
from collections.abc import Iterator, Sequence

from preheat.diagnosis import cause
from preheat.diagnosis.cause import Diagnosis
from preheat.diagnosis.evidence import NodeFaults, described, diagnose_ranks
from preheat.diagnosis.start_errors import start_hint
from preheat.errors import GateFailed, PreheatError, TransientFault
from preheat.gates.protocol import Breached, Candidate
from preheat.nodes.docker_link import DockerError
from preheat.nodes.fleet import attempts, together
from preheat.nodes.node import Node
from preheat.nodes.units import Unit
from preheat.progress import Progress, Report, human_seconds, unreported
from preheat.ranks.launch import launch_ranks
from preheat.ranks.teardown import await_free_gpus, retire
from preheat.ranks.watch import RankWatch
from preheat.rollout.retries import FailedAttempt, Retries, Retry
from preheat.state.hold import Hold
from preheat.state.records import Release
from preheat.state.survey import all_running
from preheat.supply import jit_cache

_LONGEST_BACKOFF = 300.0


class _NotLaunched(GateFailed):
    pass


class BootAttempts:
    def __init__(
        self,
        hold: Hold,
        release: Release,
        *,
        bounded: bool = True,
        restoring: bool = False,
        inherited: bool = False,
    ) -> None:
        """`bounded` applies max_downtime. When `restoring`, giving up early would only lose more."""
        self.hold, self.release, self.plan = hold, release, release.plan
        self.attempt = 0
        self.blamed: Diagnosis | None = None
        """The rank at fault in the last attempt that failed."""
        self.first_completion_at: float | None = None
        limit = self.plan.boot.max_downtime
        self._give_up_at = time.monotonic() + limit if bounded and limit and not restoring else math.inf
        self._inherited = inherited
        self._retries = Retries(self.plan.boot.attempts, inherited=inherited)
        self._restoring = restoring
        self._warm = self._filled = False
        self._booted = self._fell_silent = False
        self._node_faults: NodeFaults | None = None
        self._cache_aside = False

    @property
    def backoffs(self) -> list[float]:
        settings = self.plan.boot
        longest = max(settings.backoff, _LONGEST_BACKOFF)
        return [min(settings.backoff * 2**n, longest) for n in range(min(settings.attempts, 20))]

    def begin_attempt(self, report: Report) -> bool:
        """Returns whether the ranks need launching: a run that was cut short may have left them all up."""
        self.attempt += 1
        self.first_completion_at, self._fell_silent = None, False
        nodes = together(self.plan.nodes, self.hold.node)
        self._booted, self._node_faults = False, NodeFaults(self.hold.fleet, self.plan)
        # A boot that has outlasted the warm deadline once would only do so again.
        self._warm = self.attempt == 1 and all(
            together(nodes, lambda node: jit_cache.is_warm(node, self.release))
        )
        self._filled = self._inherited or any(
            together(nodes, lambda node: jit_cache.is_filled(node, self.release))
        )
        limit, _ = self.deadline()
        kind = f"{'warm' if self._warm else 'cold'} boot, up to {human_seconds(limit)}"
        report(Progress(f"attempt {self.attempt} of {max(self.attempt, self.plan.boot.attempts)}: {kind}"))
        units = self._units()
        if self.attempt == 1 and all_running(self.release, units):
            return False
        retire(self.hold, units, 0, report)
        if units or self.attempt > 1:
            await_free_gpus(self.hold, self.plan, report)
        return True

    def _units(self) -> list[Unit]:
        """All of the service's, apart from those of a release that serves beside this one."""
        serving = None if self._restoring else self.hold.state(self.plan.service).beside
        units = self.hold.units([self.plan.service])
        return [unit for unit in units if not (serving and unit.is_of(serving.plan))]

    def launch(self, node: str, report: Report = unreported) -> None:
        try:
            launch_ranks(self.hold.node(node), self.release, report)
        except DockerError as error:
            if error.status is None:
                raise
            hint = "`preheat plan` prints the same launch as a `docker run` to try on the node."
            raise _NotLaunched(error.message, node=node, hint=start_hint(error.message) or hint) from error

    @contextlib.contextmanager
    def candidate(self) -> Iterator[Candidate]:
        """The ranks of this attempt, watched until the block ends."""
        fleet, surveyed = self.hold.fleet, self.hold.surveyed
        own, first = surveyed.state(self.plan.service), self.release.replica_of
        # A replica that is added is compared with the first, which has passed already.
        previous = (own.serving or surveyed.state(first).current) if first else own.current
        stores = tuple(name for name in surveyed.views if name not in surveyed.unreachable)
        with RankWatch(fleet, self.plan, cause) as watch:
            try:
                yield Candidate(
                    fleet, self.release, previous, watch, self.deadline, self.note_first_completion, stores
                )
            finally:
                self._fell_silent = watch.fell_silent

    def deadline(self) -> tuple[float, str]:
        """The seconds that a gate may take, and how to name that limit."""
        settings, left = self.plan.boot, self._give_up_at - time.monotonic()
        key, limit = (
            ("warm_timeout", settings.warm_timeout) if self._warm else ("cold_timeout", settings.cold_timeout)
        )
        if self._restoring and limit < settings.cold_timeout:
            key, limit = "cold_timeout", settings.cold_timeout
        if left < limit:
            return max(left, 0), f"max_downtime ({human_seconds(settings.max_downtime or 0)})"
        return limit, f"{key} ({human_seconds(limit)})"

    def note_first_completion(self) -> None:
        self.first_completion_at = self.first_completion_at or time.time()

    def booted(self, candidate: Candidate, report: Report = unreported) -> None:
        """The gates of the boot are passed. Any that follow may still fail."""
        self._booted = True
        candidate.watch.note_booted()
        nodes = self.hold.fleet.nodes(self.plan.nodes)
        together(nodes, lambda node: jit_cache.mark_warm(node, self.release))
        if self._cache_aside:
            self._give_up_old_cache(nodes, report)

    def failed(self, symptom: GateFailed, report: Report) -> GateFailed:
        """Diagnose, then remove the ranks. The error is a TransientFault only if another attempt follows."""
        found = fault = self._node_faults.find() if self._node_faults else None
        units = self._units()
        if not (fault or isinstance(symptom, Breached | _NotLaunched)):
            found = diagnose_ranks(self.hold.fleet, self.plan, units, symptom)
        error, self.blamed = described(symptom, found), found
        error.drifted, error.results = symptom.drifted, symptom.results
        error.blameless = bool(fault) or not self.hold.whole
        report(Progress(str(error), warning=True))
        retire(self.hold, units, 0, report)
        retry = self._retry_after(symptom, found, node_fault=bool(fault))
        self._change_cache(retry, report)
        if retry is not Retry.NO:
            return TransientFault(
                error.message, node=error.node, hint=error.hint, stage=error.stage, log=error.log
            )
        if self.attempt > 1:
            error.message += f" (after {self.attempt} attempts)"
        return error

    def _retry_after(self, symptom: GateFailed, found: Diagnosis | None, node_fault: bool) -> Retry:
        wait = self.backoffs[min(self.attempt, len(self.backoffs)) - 1]
        if time.monotonic() + wait >= self._give_up_at:
            return Retry.NO
        failed = FailedAttempt(
            verdict=found.verdict if found else None,
            signature=found.signature if found else None,
            timed_out=isinstance(symptom, TransientFault),
            fell_silent=self._fell_silent,
            filled_cache=self._filled,
            node_fault=node_fault,
            booted=self._booted,
        )
        return self._retries.after(self.attempt, failed)

    def _change_cache(self, retry: Retry, report: Report) -> None:
        """One node at a time, since nodes that share a data_dir share the cache."""
        if retry is Retry.WITH_EMPTY_CACHE:
            report(Progress("trying again with an empty compile cache", warning=True))
            for name in self.plan.nodes:
                jit_cache.set_aside(self.hold.node(name), self.release)
            self._cache_aside = True
        elif self._cache_aside and retry is not Retry.AS_IT_IS:
            report(Progress("the empty compile cache did not help, so the old one is put back"))
            for name in self.plan.nodes:
                with contextlib.suppress(PreheatError):
                    jit_cache.put_back(self.hold.node(name), self.release)
            self._cache_aside = False

    def _give_up_old_cache(self, nodes: Sequence[Node], report: Report) -> None:
        tuned = attempts(nodes, lambda node: jit_cache.aside_has_autotune_results(node, self.release))
        # Only rank 0 may have written results, but a rank that kept its own would be out of step.
        if self._retries.aside_for_hang and True in tuned:
            attempts(nodes, lambda node: jit_cache.always_retune(node, self.release))
            said = "it hung on saved autotune results and booted without them, so each boot will tune again"
            report(Progress(f"{self.plan.service}: {said}", warning=True))
        attempts(nodes, lambda node: jit_cache.drop_aside(node, self.release))
        self._cache_aside = False
