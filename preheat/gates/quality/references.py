"""Which stored answers a release is held to: those of the first release with its weights and recipe."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from preheat.errors import Interrupted, LeaseLost, PreheatError
from preheat.gates.benchmark.subject import lineage_of
from preheat.gates.quality.measuring import Judgement, measure_and_judge
from preheat.nodes.fleet import Fleet
from preheat.nodes.node import Node
from preheat.progress import Progress, Report
from preheat.quality.probes.cases import probe_of
from preheat.quality.records import Evaluation
from preheat.state.evaluations import save_evaluation, stored_evaluations
from preheat.state.ledger import read_releases
from preheat.state.records import OWN, Release, ServiceState


@dataclass(frozen=True)
class References:
    fleet: Fleet
    nodes: Sequence[Node]
    """A service moves, so these are all that answer, and not only its own."""
    service: str
    report: Report

    def of(self, release: Release) -> Evaluation | None:
        """Its own answers if they were made a reference, and else those that it was compared with."""
        for name in (release.id, release.reference):
            if (
                name
                and name != OWN
                and (found := stored_evaluations(self.nodes, self.service, "reference", name))
            ):
                return found[-1]
        return None

    def judge(self, release: Release, accepting: bool = False) -> Judgement:
        """Stores what it measured. Answers that had no reference to meet become one, if they are sound."""
        reference = self.of(release)
        strict = not accepting and reference is not None and reference.subject.lineage == lineage_of(release)
        judgement = measure_and_judge(self.fleet, release, reference, strict, self.report)
        # The first replica speaks for the service.
        if judgement.evaluation and not release.replica_of:
            try:
                self._keep(judgement.evaluation, reference)
            except (Interrupted, LeaseLost):
                raise
            except PreheatError as error:
                self.report(Progress(f"the answers could not be stored: {error}", warning=True))
        return judgement

    def lacks_answers(self, release: Release) -> bool:
        """Whether it is from before the gate, or has cases that were added while it served."""
        reference = self.of(release)
        return reference is None or any(
            probe_of(case).id not in reference.replies for case in release.recipe.cases
        )

    def for_new(self, target: Release, state: ServiceState) -> str:
        """What `target.reference` should be. One of another lineage only shows how far the answers moved."""
        lineage = lineage_of(target)
        for release in self._served(state):
            if lineage_of(release) == lineage and (found := self.of(release)):
                return str(found.subject.release)
        found = self.of(state.current) if state.current else None
        return str(found.subject.release) if found else OWN

    def _served(self, state: ServiceState) -> Iterator[Release]:
        """The latest first. A recipe that is taken up again is still held to its first answers."""
        yield from filter(None, (state.current, state.previous))
        if state.current:
            yield from reversed(read_releases(self.nodes, self.service))

    def _keep(self, evaluation: Evaluation, reference: Evaluation | None) -> None:
        save_evaluation(self.nodes, self.service, "latest", evaluation)
        outcome = evaluation.verdict and evaluation.verdict.outcome
        if outcome == "reference":
            save_evaluation(self.nodes, self.service, "reference", evaluation)
        elif (
            reference
            and outcome in ("passed", "inconclusive")
            and evaluation.replies.keys() - reference.replies
        ):
            # It was slower, or older than these prompts. Its own answers are never replaced.
            grown = reference.model_copy(update={"replies": evaluation.replies | reference.replies})
            save_evaluation(self.nodes, self.service, "reference", grown)
