"""Asks as much of the suite as the time allows."""

from __future__ import annotations

import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import cached_property

from preheat.bench.endpoint import Answer, Endpoint
from preheat.bench.records import Subject
from preheat.nodes.fleet import together
from preheat.progress import Progress, Report, human_seconds
from preheat.quality.asking import Asker
from preheat.quality.drift import noise_of
from preheat.quality.pooling import ask_to_rank
from preheat.quality.probes.probe import Probe
from preheat.quality.probes.suite import Batch, Traits, batches, first_probe
from preheat.quality.records import Evaluation, Reply
from preheat.spec.quality import Case, Quality

_REPORT_EVERY = 5.0
_GRACE = 1.1


@dataclass
class _Sheet:
    """One evaluation, as it is filled in."""

    deadline: float
    replies: dict[str, Reply] = field(default_factory=dict)
    repeats: list[tuple[Reply, Reply]] = field(default_factory=list)
    late: set[str] = field(default_factory=set)
    timed_out: bool = False
    paces: dict[str, float] = field(default_factory=dict)
    """Seconds a token."""

    def fits(self, batch: Batch) -> bool:
        if batch.after and batch.after.id not in self.replies:
            return False
        pace = self.paces.get(batch.pace) or min(self.paces.values(), default=0)
        return time.monotonic() + pace * sum(probe.tokens for probe in batch.probes) < self.deadline


@dataclass
class Evaluator:
    endpoint: Endpoint
    subject: Subject
    settings: Quality
    report: Report
    cases: Sequence[Case] = ()
    tools: bool = False
    request_timeout: float = 600.0

    def evaluate(self, only: Collection[str] | None = None) -> Evaluation:
        """`only` names probes to ask once more, whatever time they take."""
        if only is None and self._generates:
            # An engine may compile for its first log-probabilities, which says nothing of its pace.
            self._asker.ask(Probe("Hello", 1, chat=False, group="text"), self.request_timeout)
        began, at = time.monotonic(), datetime.now(UTC)
        sheet, said_at = _Sheet(began + self.settings.time_limit), began
        if only is None:
            self.report(Progress("asking the first question"))
            self._ask(sheet, Batch((first_probe(self._generates),), "first"), must=True)
        planned = batches(self._traits(), self.settings, self.cases)
        count = len({probe.id for batch in planned for probe in batch.probes} if only is None else only)
        for batch in planned:
            probes = [probe for probe in batch.probes if (probe.id in sheet.replies) == batch.again]
            if only is not None:
                probes = [probe for probe in probes if probe.id in only and not batch.again]
            if time.monotonic() - said_at > _REPORT_EVERY:
                said_at = time.monotonic()
                self.report(Progress(f"{len(sheet.replies)} of {count} prompts"))
            if probes:
                must = only is not None or any(map(self._is_owed, probes))
                self._ask(sheet, replace(batch, probes=tuple(probes)), must)
        return Evaluation(
            measured_at=at,
            subject=self.subject,
            replies=sheet.replies,
            context=self._context,
            noise=noise_of(sheet.repeats),
            seconds=round(time.monotonic() - began, 2),
            timed_out=sheet.timed_out,
            warnings=self._warnings(sheet, count),
        )

    @property
    def _generates(self) -> bool:
        return self.endpoint.task == "generate"

    @cached_property
    def _context(self) -> int | None:
        return self.endpoint.context_length()

    @cached_property
    def _asker(self) -> Asker:
        return Asker(self.endpoint, self.settings.logprobs, self._context)

    def _traits(self) -> Traits:
        chats = self._asker.chats
        return Traits(self._generates, chats, self.tools and chats, self._context, self._asker.reasons)

    def _is_owed(self, probe: Probe) -> bool:
        return probe.ability == "cases" or bool(
            probe.ability and getattr(self.settings.floors, probe.ability)
        )

    def _ask(self, sheet: _Sheet, batch: Batch, must: bool) -> None:
        began = time.monotonic()
        if not (must or sheet.fits(batch)):
            sheet.late.update(probe.id for probe in batch.probes if not batch.again)
            return
        timeout = (
            self.request_timeout if must else min(_GRACE * (sheet.deadline - began), self.request_timeout)
        )
        for probe, (answer, reply) in zip(
            batch.probes, together(batch.probes, lambda probe: self._put(probe, timeout)), strict=True
        ):
            if (answer.error and not answer.status and not answer.timed_out) or (must and answer.timed_out):
                self.endpoint.require(answer, "a request of the quality gate")
            if answer.timed_out:
                sheet.late.add(probe.id)
                sheet.timed_out = True
            elif batch.again:
                sheet.repeats.append((sheet.replies[probe.id], reply))
            else:
                sheet.replies[probe.id] = reply
        sheet.paces[batch.pace] = (time.monotonic() - began) / sum(probe.tokens for probe in batch.probes)

    def _put(self, probe: Probe, timeout: float) -> tuple[Answer, Reply]:
        return (
            self._asker.ask(probe, timeout) if self._generates else ask_to_rank(self.endpoint, probe, timeout)
        )

    def _warnings(self, sheet: _Sheet, count: int) -> tuple[str, ...]:
        said = []
        if late := sheet.late - sheet.replies.keys():
            limit = f"quality.time_limit ({human_seconds(self.settings.time_limit)})"
            said.append(f"the engine is slow, so {len(late)} of {count} prompts did not fit in {limit}")
        if errors := [reply.text for reply in sheet.replies.values() if reply.failed]:
            said.append(f"{len(errors)} of the prompts got an error: {errors[0]}")
        drifting = [reply for reply in sheet.replies.values() if reply.group and not reply.failed]
        if self._generates and drifting and not any(reply.positions for reply in drifting):
            said.append("there are no log-probabilities, so drift is taken from the text, which shows less")
        return tuple(said)
