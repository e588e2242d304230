"""What a run leaves in Prefect: its plan, its timeline and an event."""

from __future__ import annotations

import re

from preheat.planning.allocation import allocation_of
from preheat.planning.command import docker_run
from preheat.planning.names import slug
from preheat.planning.plan import Plan, RankSpec
from preheat.progress import gpus_in_words
from preheat.rollout.outcome import Outcome
from preheat.tasks.announcing import announce_outcome
from preheat.tasks.in_time import publish_markdown
from preheat.tasks.markdown import block, inline
from preheat.tasks.timeline import Timeline

_BAR_WIDTH = 40


def publish_plan(plan: Plan) -> None:
    weights = [f"- {inline(each.repo)} at {inline(each.revision or 'main')}" for each in plan.weights]
    ranks = [
        f"### Rank {rank.label} on {inline(rank.node)}{_takes(plan, rank)}\n\n{block(docker_run(rank))}"
        for rank in plan.ranks
    ]
    about = f"{inline(plan.title)}: {plan.engine} on {plan.hardware}, fingerprint {plan.fingerprint[:12]}"
    publish_markdown(
        "plan", about, "\n\n".join([f"# Plan for {inline(plan.service)}", about, "\n".join(weights), *ranks])
    )


def _takes(plan: Plan, rank: RankSpec) -> str:
    share = allocation_of(plan).on(rank.node)
    if not (share and share.gpus and rank.gpu_indices):
        return ""
    return f", {gpus_in_words(rank.gpu_indices, share.gpu_memory_gb)}"


def publish_outcome(outcome: Outcome, timeline: Timeline) -> None:
    if timeline.spans:
        publish_markdown(
            "timeline",
            "When each stage ran, on each node",
            f"# Timeline\n\n{inline(outcome.sentence)}\n\n{block(_bars(timeline))}",
        )
    announce_outcome(outcome)


def _bars(timeline: Timeline) -> str:
    spans = sorted(timeline.spans, key=lambda span: span.start)
    scale = _BAR_WIDTH / max(span.end for span in spans)
    titles = [f"{span.stage} {span.node or ''}" for span in spans]
    rows = []
    for title, span in zip(titles, spans, strict=True):
        bar = " " * round(span.start * scale) + "█" * max(round((span.end - span.start) * scale), 1)
        row = f"{title:{max(map(len, titles))}} {bar:{_BAR_WIDTH + 1}} {span.end - span.start:7.1f} s"
        rows.append(row if span.ok else f"{row} failed")
    return "\n".join(rows)


def artifact_key(kind: str, service: str) -> str:
    """Prefect takes only lowercase letters, digits and dashes."""
    return f"{kind}-" + re.sub("[._]", "-", slug(service))
