"""One trial, from its launch to its record, beside any others."""

from __future__ import annotations

import time
from dataclasses import dataclass
from typing import Any

from prefect.futures import PrefectFuture

from preheat.bench.records import Result
from preheat.errors import GateFailed, Refused
from preheat.gates.protocol import Candidate, Gate
from preheat.gates.quality.measuring import Judgement
from preheat.gates.quality.trial import TrialGate
from preheat.progress import Progress, Report
from preheat.quality.records import Evaluation
from preheat.rollout.change import Change
from preheat.rollout.searches import StoredSearch
from preheat.rollout.switch import Switch
from preheat.rollout.trials import Measurement, diagnosis_of, gpus_of, outcome_of
from preheat.tasks.boot import BOOT_GATES
from preheat.tasks.defining import stage_task
from preheat.tasks.run import Run
from preheat.tasks.switch import try_out
from preheat.tasks.tuning.placing import Place
from preheat.tuning.records import Proposal, Search, Trial
from preheat.tuning.tables import trial_line


@dataclass
class _Quality:
    """It keeps the judgement whole, since a gate's result leaves the answers out."""

    gate: TrialGate
    judgement: Judgement | None = None
    name = TrialGate.name
    boots = TrialGate.boots

    def check(self, candidate: Candidate, report: Report) -> None:
        self.judgement = self.gate.check(candidate, report)


@dataclass
class RunningTrial:
    proposal: Proposal
    place: Place
    trial: Trial | None = None
    """Once it has ended, unless it was cut short by something that says nothing of its flags."""
    evaluation: Evaluation | None = None

    def launch(self, run: Run, change: Change, stored: StoredSearch) -> PrefectFuture[None]:
        title, hold = title_of(self.proposal), self.place.hold
        part = run.part(title)
        hold.fleet = part.fleet

        @stage_task(title)
        def trial() -> None:
            with run.timed(title) as report:
                try:
                    self._try(part, change, stored)
                finally:
                    if self.trial:
                        report(news_of(stored.search, self.trial))

        return trial.submit()

    def _try(self, run: Run, change: Change, stored: StoredSearch) -> None:
        began, quality = time.monotonic(), _Quality(TrialGate(stored.reference))
        # Both sides of a confirmation have passed the quality gate before.
        checked: list[Gate] = [] if self.proposal.kind == "confirmation" else [quality]
        gates = [*BOOT_GATES, *checked, Measurement(stored.search.workload)]
        try:
            found = try_out(run, Switch(self.place.hold), change, gates)
        except (GateFailed, Refused) as error:
            said = run.fleet.secrets.scrub(diagnosis_of(error))
            self._end(began, outcome=outcome_of(error), diagnosis=said, log=run.failure(error).log)
            raise
        judgement, result = quality.judgement, Result.model_validate(found["benchmark"])
        self.evaluation = judgement.evaluation if judgement else None
        self._end(began, outcome="measured", result=result, quality=judgement and judgement.summary)

    def _end(self, began: float, **fields: Any) -> None:
        draft, seconds = self.place.draft, round(time.monotonic() - began, 1)
        gpus = gpus_of(draft, self.place.hold.fleet.cluster)
        self.trial = Trial(
            **dict(self.proposal), nodes=draft.plan.nodes, gpus=gpus, seconds=seconds, **fields
        )


def news_of(search: Search, trial: Trial) -> Progress:
    """For under its title."""
    return Progress(trial_line(search, trial).removeprefix(f"Trial {trial.number}, "))


def title_of(proposal: Proposal) -> str:
    return f"trial {proposal.number}"
