"""The warmup gate: a release must answer real requests, and compile what it will need, before it counts."""

from __future__ import annotations

from collections.abc import Callable

from preheat.bench.endpoint import Endpoint
from preheat.gates.protocol import Candidate
from preheat.gates.warmup.answers import Examiner
from preheat.gates.warmup.pooling import check_embeddings, check_ranking
from preheat.gates.warmup.shapes import warm_shapes
from preheat.nodes.node import Node
from preheat.planning.plan import Plan
from preheat.progress import Progress, Report
from preheat.record import Record
from preheat.state.probe import smallest_request


class WarmupResult(Record):
    question: str
    answer: str
    ttft_s: float
    rounds: int
    """Rounds of requests, over every shape."""
    settled: bool
    """Whether latency had stopped falling at every shape that was warmed."""
    shapes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    task: str = "generate"


class WarmupGate:
    name = "warmup"
    boots = True

    def check(self, candidate: Candidate, report: Report) -> WarmupResult:
        plan = candidate.release.plan
        node, (limit, name) = candidate.fleet.node(plan.api.node), candidate.deadline()
        # A release that the quality gate never judged must not fail to come back for its answers.
        strict = candidate.release.reference is not None and candidate.release.plan.quality.sanity
        return candidate.during(
            lambda say: warm_up(node, plan, say, candidate.on_first_completion, strict),
            report,
            limit,
            f"the warmup did not end within {name}",
        )


def warm_up(
    node: Node, plan: Plan, report: Report, on_first_completion: Callable[[], None], strict: bool = True
) -> WarmupResult:
    """Raises GateFailed for an error or a bad answer, and TransientFault for a timeout."""
    endpoint, settings = Endpoint.of(node, plan), plan.warmup
    report(Progress("waiting for the first reply"))
    endpoint.require(smallest_request(endpoint, settings.request_timeout), "the first request")
    on_first_completion()
    if refused := " and ".join(sorted(endpoint.refused_fields)):
        report(Progress(f"the server refuses {refused}, so requests go without"))

    report(Progress("checking an answer"))
    context = endpoint.context_length()
    warnings: list[str | None] = []
    if endpoint.task == "generate":
        examiner = Examiner(endpoint, settings, context, strict)
        said = examiner.answer()
        if plan.api.tools if settings.tools is None else settings.tools:
            report(Progress("trying a tool call"))
            warnings.append(examiner.try_tool())
        if plan.api.images if settings.images is None else settings.images:
            report(Progress("trying an image"))
            warnings.append(examiner.try_image())
    else:
        said = (check_embeddings if endpoint.task == "embed" else check_ranking)(endpoint, settings)

    warmed = warm_shapes(endpoint, settings, context, report)
    unsettled = [shape.label for shape in warmed if not shape.settled]
    if unsettled and settings.rounds > 1:
        warnings.append(f"latency was still falling after {settings.rounds} rounds at {'; '.join(unsettled)}")
    for warning in filter(None, warnings):
        report(Progress(warning, warning=True))
    return WarmupResult(
        question=said.question,
        answer=endpoint.scrub(said.text),
        ttft_s=said.ttft_s,
        task=endpoint.task,
        rounds=sum(shape.rounds for shape in warmed),
        settled=not unsettled,
        shapes=tuple(shape.label for shape in warmed),
        warnings=tuple(filter(None, warnings)),
    )
