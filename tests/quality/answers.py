"""Evaluations of an engine that answers in a given way."""

from datetime import UTC, datetime

from preheat.bench.records import Subject
from preheat.quality.records import Evaluation, Position, Reply


def said(*tokens, chance=0.9, **fields):
    """With no `chance`, it has no log-probabilities."""
    tops = [Position(token=token, top={token: chance, "?": 1 - chance}) for token in tokens if chance]
    return Reply(**{"prompt": "Go on", "text": " ".join(tokens), "positions": tops} | fields)


def evaluation(drift=0.0, noise=0.0, group="text", flawed=0, words="abcdefghij", logprobs=True, **scores):
    """Twelve open answers. A score is text with a 1 for each right answer."""
    replies = {
        f"open{n}": said(
            *words,
            chance=logprobs and 0.9 - drift,
            group=group,
            panel="short",
            flaw="is a loop" * (n < flawed),
        )
        for n in range(12)
    }
    for ability, marks in scores.items():
        replies |= {f"{ability}{n}": said(m, ability=ability, right=m == "1") for n, m in enumerate(marks)}
    return Evaluation(
        measured_at=datetime.now(UTC),
        subject=Subject(model="lab/tiny", release="r1"),
        replies=replies,
        noise={"all": noise},
    )
