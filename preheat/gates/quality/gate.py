"""The quality gate: a release's answers must be sound, and no worse than those of its reference."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

from preheat.gates.protocol import Candidate
from preheat.gates.quality.measuring import SKIPPED, Judgement, announce
from preheat.gates.quality.references import References
from preheat.progress import Report

_ACCEPT = "If the new answers are right, deploy with --accept-drift, which makes them the reference."
_MEND = (
    "Check the weights, the quantisation, the chat template and the parsers, "
    "or change the floors or `sanity` under [quality]."
)


@dataclass(frozen=True)
class QualityGate:
    publish: Callable[[Judgement, Report], None] = lambda *_: None
    """Is shown each judgement, whatever the verdict."""
    name = "quality"
    boots = False

    def check(self, candidate: Candidate, report: Report) -> Judgement:
        fleet, release = candidate.fleet, candidate.release
        if not release.plan.quality.enabled:
            return SKIPPED
        nodes = fleet.nodes(dict.fromkeys([*release.plan.nodes, *candidate.stores]))

        def judge(say: Report) -> Judgement:
            references = References(fleet, nodes, release.replica_of or release.plan.service, say)
            # The other replicas are held to the first.
            return references.judge(release, accepting=release.accepts_drift and not release.replica_of)

        judgement = candidate.during(judge, report, math.inf, "")
        self.publish(judgement, report)
        candidate.require_ranks()
        return concluded(judgement, report)


def concluded(judgement: Judgement, report: Report) -> Judgement:
    """Raises for a breach."""
    announce(judgement, report)
    if judgement.verdict.breaches:
        raise judgement.breach(_ACCEPT if judgement.verdict.only_differs else _MEND)
    return judgement
