"""The answers of two releases side by side. Neither need be the other's reference."""

from __future__ import annotations

from preheat.quality.examples import worst_of
from preheat.quality.judge import drifts_of, scores_of
from preheat.quality.records import Evaluation, Findings
from preheat.spec.quality import Quality


def compare_answers(a: Evaluation, b: Evaluation) -> Findings:
    """On the prompts that both were asked. `a` stands as the reference, under the default limits."""
    return Findings(
        drifts=tuple(drifts_of(b, a, Quality())),
        scores=tuple(score for score in scores_of(b, a) if score.reference is not None),
        worst=tuple(worst_of(b, a)),
    )
