"""The prompts that show best what is wrong."""

from __future__ import annotations

from collections.abc import Sequence

from preheat.quality.drift import distance
from preheat.quality.records import Breach, Evaluation, Example, Reply

_SHOWN = 6
_WORTH_SHOWING = 0.005


def worst_of(
    evaluation: Evaluation, reference: Evaluation | None, breaches: Sequence[Breach] = ()
) -> list[Example]:
    """Those behind a breach come first, and among them those whose answers read differently."""
    ranked = []
    for key, reply in evaluation.replies.items():
        before = reference.replies.get(key) if reference else None
        blamed = any(breach.rests_on(reply) for breach in breaches)
        if found := _fault(reply, before, blamed):
            example = Example(
                prompt=reply.prompt, answer=reply.text, reference=before and before.text, why=found[1]
            )
            ranked.append(((blamed, example.answer != example.reference, found[0]), example))
    return [example for _, example in sorted(ranked, key=lambda each: each[0], reverse=True)[:_SHOWN]]


def _fault(reply: Reply, before: Reply | None, blamed: bool) -> tuple[float, str] | None:
    """How bad it is, and why."""
    if reply.panel and reply.flaw:
        return 3, reply.flaw
    if not reply.right and before and before.right:
        return 2 if reply.ability == "cases" else 0.5, "is wrong, and was right"
    moved = distance(reply, before).mean if reply.group and before else 0
    if moved >= _WORTH_SHOWING:
        return moved, f"has a drift of {moved:.3f}"
    return (0.4, "is wrong") if reply.right is False and (blamed or reply.ability == "cases") else None
