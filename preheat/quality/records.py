"""What an evaluation found. These records are stored, and a verdict is printed by `--json`."""

from __future__ import annotations

from datetime import datetime
from typing import Literal

from pydantic import Field

from preheat.bench.records import Subject
from preheat.record import Record

Group = Literal["text", "chat", "long", "vectors"]
Ability = Literal["tasks", "tools", "recall", "ranking", "cases"]


class Position(Record):
    token: str | None
    """The one that was chosen. None if that is not known."""
    top: dict[str, float]
    """The likeliest tokens, with their probabilities."""


class Reply(Record):
    prompt: str
    """As a report shows it."""
    text: str = ""
    group: Group | None = None
    """The prompts whose drift it counts towards."""
    ability: Ability | None = None
    right: bool | None = None
    """None for an open prompt, and for one that was too long."""
    panel: str | None = None
    """The answers among which its sanity is judged."""
    flaw: str | None = None
    failed: bool = False
    """The request got an error, which is in `text`."""
    positions: tuple[Position, ...] = ()
    vector: str | None = None
    """An embedding, or a reranker's scores: 16-bit floats in base64."""


class Drift(Record):
    group: Group
    drift: float
    limit: float
    noise: float
    positions: int
    by: Literal["log-probabilities", "text", "vectors"]


class Score(Record):
    ability: Ability
    right: int
    asked: int
    reference: int | None = None
    """How many of the same questions the reference got right."""


class Breach(Record):
    check: str
    """`sanity`, `drift`, `ability` or `floor`."""
    of: str
    """The panel, group or ability, or `context`."""
    message: str

    @property
    def is_relative(self) -> bool:
        return self.check in ("drift", "ability")

    def rests_on(self, reply: Reply) -> bool:
        return self.of == {"sanity": reply.panel, "drift": reply.group}.get(self.check, reply.ability)


class Example(Record):
    prompt: str
    answer: str
    reference: str | None = None
    why: str


class Findings(Record):
    drifts: tuple[Drift, ...] = ()
    scores: tuple[Score, ...] = ()
    worst: tuple[Example, ...] = ()


class Verdict(Findings):
    outcome: Literal["reference", "passed", "inconclusive", "breached", "skipped"]
    reason: str
    compared_with: str | None = None
    """The release that was the reference."""
    breaches: tuple[Breach, ...] = ()
    changes: tuple[Breach, ...] = ()
    """What would have been a breach, had the operator not changed the recipe or accepted it."""
    warnings: tuple[str, ...] = ()

    @property
    def only_differs(self) -> bool:
        """Its breaches are all against the reference, so an operator may accept them."""
        return bool(self.breaches) and all(each.is_relative for each in self.breaches)


class Evaluation(Record):
    format: int = 1
    measured_at: datetime
    subject: Subject
    replies: dict[str, Reply]
    """By the probe's id."""
    context: int | None = None
    """The longest request that the server says it takes, in tokens."""
    noise: dict[str, float] = Field(default_factory=dict)
    """By group, and under `all`: how far its own answers moved when they were asked for again."""
    seconds: float = 0.0
    timed_out: bool = False
    """A request was still unanswered when the time was up."""
    warnings: tuple[str, ...] = ()
    verdict: Verdict | None = None
