"""One release's attempts to come up: their deadlines, and whether a failure deserves another."""

from __future__ import annotations

import math
import time

from preheat.diagnosis.cause import Diagnosis, RankEvidence, diagnose
from preheat.errors import GateFailed, TransientFault
from preheat.nodes.fleet import attempts, together
from preheat.nodes.runtime import runtime_of
from preheat.nodes.units import Unit
from preheat.progress import Progress, Report, human_seconds
from preheat.ranks.teardown import await_free_gpus, retire
from preheat.state.hold import Hold
from preheat.state.records import Release
from preheat.state.survey import all_running
from preheat.supply import jit_cache

_EVIDENCE_LINES = 3000
_LONGEST_BACKOFF = 300.0


class Boot:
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
        self.first_completion_at: float | None = None
        limit = self.plan.boot.max_downtime
        self._give_up_at = time.monotonic() + limit if bounded and limit and not restoring else math.inf
        self._inherited = inherited
        self._restoring = restoring
        self._warm = False
        self._boot_ids: dict[str, str] = {}
        self._cache_aside = False
        self._excused: set[str | None] = set()

    @property
    def backoffs(self) -> list[float]:
        settings = self.plan.boot
        longest = max(settings.backoff, _LONGEST_BACKOFF)
        return [min(settings.backoff * 2**n, longest) for n in range(min(settings.attempts, 20))]

    def begin_attempt(self, report: Report) -> bool:
        """Returns whether the ranks need launching: a run that was cut short may have left them all up."""
        self.attempt += 1
        self.first_completion_at = None
        nodes = together(self.plan.nodes, self.hold.node)
        self._boot_ids = {node.name: node.boot_id for node in nodes}
        # A boot that has outlasted the warm deadline once would only do so again.
        self._warm = self.attempt == 1 and all(
            together(nodes, lambda node: jit_cache.is_warm(node, self.release))
        )
        limit, _ = self.deadline()
        kind = f"{'warm' if self._warm else 'cold'} boot, up to {human_seconds(limit)}"
        report(Progress(f"attempt {self.attempt} of {self.plan.boot.attempts}: {kind}"))
        units = self.hold.units([self.plan.service])
        if self.attempt == 1 and all_running(self.release, units):
            return False
        retire(self.hold, units, 0, report)
        if units or self.attempt > 1:
            await_free_gpus(self.hold, self.plan, report)
        return True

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

    @property
    def downtime(self) -> float | None:
        """From stopping what served to this boot's first good completion."""
        state = self.hold.state()
        journal, known = state.journal, self.hold.outage_known
        if (
            journal
            and known
            and self.first_completion_at
            and (journal.restore or journal.taken_over or state.serving)
        ):
            return round(self.first_completion_at - journal.began_at, 3)
        return None

    def passed(self) -> None:
        nodes = self.hold.fleet.nodes(self.plan.nodes)
        together(nodes, lambda node: jit_cache.mark_warm(node, self.release))
        if self._cache_aside:
            attempts(nodes, lambda node: jit_cache.drop_aside(node, self.release))

    def failed(self, symptom: GateFailed, report: Report) -> GateFailed:
        """Diagnose, then remove the ranks. The error is a TransientFault only if another attempt follows."""
        found = self.diagnose(symptom)
        error = described(symptom, found)
        report(Progress(str(error), warning=True))
        retire(self.hold, self.hold.units([self.plan.service]), 0, report)
        if self._has_time() and self._worth_retrying(symptom, found, report):
            return TransientFault(
                error.message, node=error.node, hint=error.hint, stage=error.stage, log=error.log
            )
        if self._cache_aside:
            attempts(self.plan.nodes, lambda name: jit_cache.put_back(self.hold.node(name), self.release))
        if self.attempt > 1:
            error.message += f" (after {self.attempt} attempts)"
        return error

    def diagnose(self, symptom: GateFailed) -> Diagnosis | None:
        for name in (name for name, id in self._boot_ids.items() if self.hold.fleet.node(name).boot_id != id):
            hint = "If it happens again, look for the cause in `journalctl -b -1` there."
            return Diagnosis(
                node=name,
                label="",
                message="the node rebooted",
                hint=hint,
                lines=(),
                verdict="transient",
                signature="rebooted",
            )
        order = [rank.label for rank in self.plan.ranks]
        units = [
            unit for unit in self.hold.units([self.plan.service]) if unit.label in order and unit.started_at
        ]
        units.sort(key=lambda unit: (unit.node != symptom.node, order.index(unit.label)))
        evidence = [each for each in attempts(units, self._evidence) if isinstance(each, RankEvidence)]
        return (
            diagnose(evidence, symptom.message)
            if evidence and not (symptom.stage or "").endswith("launch")
            else None
        )

    def _evidence(self, unit: Unit) -> RankEvidence:
        log = runtime_of(self.hold.fleet.node(unit.node), unit.runtime).log(unit, tail=_EVIDENCE_LINES).text
        code = None if unit.running else 137 if unit.exit_code is None else unit.exit_code
        return RankEvidence(unit.node, unit.label, log, code, unit.finished_at, unit.oom_killed)

    def _has_time(self) -> bool:
        wait = self.backoffs[min(self.attempt, len(self.backoffs)) - 1]
        return self.attempt < self.plan.boot.attempts and time.monotonic() + wait < self._give_up_at

    def _worth_retrying(self, symptom: GateFailed, found: Diagnosis | None, report: Report) -> bool:
        if found is None or found.verdict == "fatal":
            return False
        if found.verdict == "transient_once":
            first = found.signature not in self._excused
            self._excused.add(found.signature)
            return first
        if found.verdict == "transient" or (
            found.verdict == "unknown" and isinstance(symptom, TransientFault)
        ):
            return True
        if self._cache_aside or not (found.verdict == "retry_empty_cache" or self._inherited):
            return False
        report(Progress("trying again with an empty compile cache", warning=True))
        together(self.plan.nodes, lambda name: jit_cache.set_aside(self.hold.node(name), self.release))
        self._cache_aside = True
        return True


def described(symptom: GateFailed, found: Diagnosis | None) -> GateFailed:
    if found is None:
        return GateFailed(symptom.message, node=symptom.node, hint=symptom.hint, stage=symptom.stage)
    return GateFailed(
        found.message,
        node=found.node,
        hint=found.hint if found.signature else symptom.hint or found.hint,
        stage=symptom.stage,
        log="\n".join(found.lines),
    )
