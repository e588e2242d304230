"""The quality gate of a tuning trial, which is held to the baseline's answers and stores nothing."""

from __future__ import annotations

import math
from dataclasses import dataclass

from preheat.gates.protocol import Candidate
from preheat.gates.quality.measuring import SKIPPED, Judgement, announce, measure_and_judge
from preheat.progress import Report
from preheat.quality.records import Evaluation


@dataclass(frozen=True)
class TrialGate:
    reference: Evaluation | None = None
    """None for the baseline, whose judgement holds the evaluation to give the others."""
    name = "quality"
    boots = False

    def check(self, candidate: Candidate, report: Report) -> Judgement:
        fleet, release = candidate.fleet, candidate.release
        if not release.plan.quality.enabled:
            return SKIPPED
        # A flag that shortens the context is only tried if the operator names it.
        reference = self.reference and self.reference.model_copy(update={"context": None})
        judgement = candidate.during(
            lambda say: measure_and_judge(fleet, release, reference, True, say), report, math.inf, ""
        )
        announce(judgement, report)
        if judgement.verdict.breaches:
            raise judgement.breach()
        return judgement
