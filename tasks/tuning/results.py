"""What a finished search gives: files, Prefect artifacts, and the run's outcome."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator

from prefect.artifacts import create_image_artifact, create_markdown_artifact, create_table_artifact

from preheat.errors import PreheatError
from preheat.progress import Progress, Report
from preheat.rollout.outcome import Outcome, RunFailed
from preheat.rollout.tune_files import Files
from preheat.rollout.tuned import Tuned
from preheat.tasks.defining import stage_task
from preheat.tasks.markdown import block, inline, table
from preheat.tasks.publishing import artifact_key
from preheat.tasks.run import Run
from preheat.tuning.records import Search, Values
from preheat.tuning.summary import summary_of
from preheat.tuning.tables import faults, front_grid, intent, trials_grid
from preheat.tuning.winner import winning_text


class Results:
    def __init__(self, run: Run, search: Search, files: Files) -> None:
        self._run, self._search, self._files = run, search, files
        self._summary = summary_of(search)
        self._paths: dict[str, str] = {}

    @contextlib.contextmanager
    def told(self) -> Iterator[None]:
        """Whatever fails inside, the run's outcome still has the trials."""
        try:
            self._publish()
            yield
        except PreheatError as error:
            failure = error if isinstance(error, RunFailed) else self._run.failed(error)
            raise RunFailed(self._with(failure.outcome)) from None

    def outcome(self, promoted: Outcome | None) -> Tuned:
        return self._with(promoted or self._run.conclude("tuned"))

    def winning_values(self) -> Values:
        if self._summary.winner is None:
            raise PreheatError(
                self._summary.reason, stage="search", hint="The report says why each trial failed."
            )
        return self._summary.values

    def _with(self, outcome: Outcome) -> Tuned:
        fields = dict(self._summary) | dict(outcome) | self._paths
        self._run.outcome = tuned = Tuned.model_validate(fields | {"search": self._search})
        return tuned

    def _publish(self) -> None:
        @stage_task("report")
        def report() -> None:
            with self._run.timed("report") as say:
                for warning in self._summary.warnings:
                    say(Progress(warning, warning=True))
                self._create_artifacts(say)
                self._paths = self._files.write(self._search)
                say(Progress(f"the files are in {os.path.dirname(self._paths['report'])}"))

        report()

    def _create_artifacts(self, report: Report) -> None:
        """Descriptions are markdown, so they hold no text of the user's."""
        search, key = self._search, artifact_key("tune", self._files.service)
        try:
            from preheat.bench.charts import data_url
            from preheat.tuning.chart import pareto_chart

            if self._summary.winner:
                recipe = block(winning_text(self._files.loaded, search))
                create_markdown_artifact(recipe, f"{key}-recipe", "The winning recipe")
            grid = trials_grid(search)
            rows = [dict(zip(grid.heads, row, strict=True)) for row in grid.rows]
            create_table_artifact(rows, f"{key}-trials", "The trials")
            create_markdown_artifact(self._report(), f"{key}-report", f"Tuning: {self._summary.verdict}")
            if chart := pareto_chart(search):
                create_image_artifact(data_url(chart), f"{key}-pareto", "The Pareto front")
        except Exception as error:
            # The files are worth more than the server's copy.
            report(Progress(f"the search's artifacts were not published: {error!r}", warning=True))

    def _report(self) -> str:
        search, summary, front = self._search, self._summary, front_grid(self._search)
        parts = [f"# Tuning of {inline(search.name)}", f"**{inline(summary.reason)}**"]
        parts += map(inline, (*summary.warnings, *intent(search)))
        parts += ["## Trials", table(trials_grid(search)), *map(inline, faults(search))]
        return "\n\n".join([*parts, *(["## Pareto front", table(front)] if front.rows else [])])
