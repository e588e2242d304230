"""When each stage ran, on each node."""

from __future__ import annotations

import time
from dataclasses import dataclass


@dataclass(frozen=True)
class Span:
    stage: str
    node: str | None
    start: float
    end: float
    ok: bool


class Timeline:
    def __init__(self) -> None:
        self.spans: list[Span] = []
        self._began = time.monotonic()

    def now(self) -> float:
        return time.monotonic() - self._began

    def seconds(self) -> dict[str, float]:
        """By stage. Nodes that worked at once count once, and attempts add up."""
        totals: dict[str, float] = {}
        reached: dict[str, float] = {}
        for span in sorted(self.spans, key=lambda span: span.start):
            start = max(span.start, reached.get(span.stage, 0))
            totals[span.stage] = totals.get(span.stage, 0) + max(span.end - start, 0)
            reached[span.stage] = max(span.end, start)
        return {stage: round(total, 3) for stage, total in totals.items()}
