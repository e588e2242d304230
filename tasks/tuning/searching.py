"""Running trials until the search wants no more, as many at once as there is room for."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence

from prefect.futures import PrefectFuture, as_completed, wait

from preheat.errors import InputError, Refused
from preheat.preflight.preview import Preview
from preheat.progress import Progress
from preheat.rollout.routing import tolerating
from preheat.rollout.searches import StoredSearch, save_search
from preheat.rollout.trials import diagnosis_of
from preheat.state.hold import Hold
from preheat.tasks.rehearsal import STAGE as REHEARSAL
from preheat.tasks.rehearsal import rehearse
from preheat.tasks.run import Run
from preheat.tasks.tuning.placing import Place, Placer
from preheat.tasks.tuning.trial import RunningTrial, news_of, title_of
from preheat.tuning.records import Proposal, Trial
from preheat.tuning.schedule import next_trial
from preheat.tuning.space import trial_recipe

_CUT_OFF_S = 5.0
_CAN_RESUME = "the search is cut short; the trials that have ended are kept, and the same command resumes it"
_NO_REFERENCE = "the recipe as it is gave no answers to compare with, so trials are checked for sanity alone"


class Searching:
    def __init__(self, run: Run, lease: Hold, planned: Preview, stored: StoredSearch) -> None:
        self._run, self._recipe, self._service = run, planned.recipe, planned.request.name
        self._nodes = [name for name in lease.surveyed.views if not lease.surveyed.trouble_with(name)]
        self._placer = Placer(run, lease, planned, stored.pins)
        self._running: dict[PrefectFuture[None], RunningTrial] = {}
        self._began = time.monotonic() - stored.search.spent_s
        self._launched = False
        self.stored = stored

    def to_the_end(self, parallel: int | None, doubtful: Mapping[str, Sequence[str]]) -> None:
        """`doubtful` are the flags, with their values, that the engine may not know at all."""
        try:
            while True:
                while len(self._running) != parallel and self._start_next(doubtful):
                    pass
                if not self._running:
                    break
                self._collect(next(as_completed(list(self._running))))
        except BaseException:
            self._run.fleet.interrupt()
            wait(list(self._running), timeout=_CUT_OFF_S)
            if self._launched and self.stored.search.trials:
                self._run.reporter("search")(Progress(_CAN_RESUME, warning=True))
            raise
        self._save(finished=True)

    def _start_next(self, doubtful: Mapping[str, Sequence[str]]) -> bool:
        """False if a trial has to end first, or if none is left."""
        running = list(self._running.values())
        proposal = next_trial(self.stored.search, [each.proposal for each in running])
        if proposal is None:
            return False
        run = self._run.unseen(title_of(proposal)) if self._launched else self._run
        try:
            recipe = trial_recipe(self._recipe, proposal.values)
            place = self._placer.find(run, recipe, [each.place for each in running])
            change = self._placer.prepare(run, place)
        except Refused as refusal:
            return self._refused(proposal, refusal)
        if proposal.kind == "baseline":
            self._refuse_unknown_flags(place, doubtful)
        if place.displaced:
            said = f"stopping {' and '.join(place.displaced)} until the search ends"
            self._run.reporter("stop")(Progress(said, warning=True))
        trial = RunningTrial(proposal, place)
        self._running[trial.launch(self._run, change, self.stored)] = trial
        self._launched = True
        return True

    def _refused(self, proposal: Proposal, refusal: Refused) -> bool:
        """It counts against the flags only if the recipe as it is could be launched now."""
        if proposal.kind != "search" or self._run.fleet.stopping.is_set():
            raise refusal
        if not isinstance(refusal, InputError):
            if self._running:
                return False
            self._placer.find(self._run.unseen(title_of(proposal)), self._recipe, ())
        said = self._run.fleet.secrets.scrub(diagnosis_of(refusal))
        trial = Trial(**dict(proposal), outcome="refused", diagnosis=said)
        self._run.reporter(title_of(proposal))(news_of(self.stored.search, trial))
        self._record(trial)
        return True

    def _refuse_unknown_flags(self, place: Place, flags: Mapping[str, Sequence[str]]) -> None:
        """A misspelt flag would fail every trial, perhaps with a service stopped for them."""
        run = self._run.unseen("flags")

        def refusal_of(values: Mapping[str, str]) -> Refused | None:
            try:
                change = self._placer.change(place, trial_recipe(self._recipe, dict(values)))
                rehearse(run, place.hold, change, flags=True)
            except Refused as refusal:
                return refusal
            return None

        given = {flag: list(filter(None, values)) for flag, values in flags.items() if any(values)}
        if not (given and refusal_of({flag: values[0] for flag, values in given.items()})):
            return
        for flag, values in given.items():
            refusals = (refusal_of({flag: value}) for value in values)
            if (first := next(refusals)) and first.stage == REHEARSAL and all(refusals):
                said = f"no value of {flag} can be tried: {first.message}"
                hint = "Correct it. If the rehearsal is wrong, add `--set boot.rehearse=false`."
                raise InputError(said, node=first.node, hint=hint, stage=REHEARSAL)

    def _collect(self, future: PrefectFuture[None]) -> None:
        ended = self._running.pop(future)
        if ended.trial is None:
            future.result()
            return
        if ended.proposal.kind == "baseline":
            self.stored = self.stored.model_copy(update={"reference": ended.evaluation})
            if ended.trial.outcome != "measured":
                self._run.reporter("quality")(Progress(_NO_REFERENCE, warning=True))
        self._record(ended.trial)

    def _record(self, trial: Trial) -> None:
        search = self.stored.search.with_trial(trial, round(time.monotonic() - self._began, 1))
        self._save(search=search, pins=self._placer.pins)

    def _save(self, **changes: object) -> None:
        stored = self.stored = self.stored.model_copy(update=changes)
        tolerating(
            lambda: save_search(self._run.fleet.nodes(self._nodes), self._service, stored),
            "the search was not saved, so it could not be resumed",
            self._run.reporter("record"),
        )
