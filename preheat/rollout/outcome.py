"""How a run ended. `--json` prints this, and the flows return it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Literal, Self

from preheat.errors import PreheatError
from preheat.record import Record
from preheat.state.differences import Difference
from preheat.state.records import KeyChange

Ending = Literal[
    "deployed",
    "unchanged",
    "rolled_back",
    "failed",
    "refused",
    "started",
    "stopped",
    "prefetched",
    "pruned",
    "evaluated",
    "tuned",
    "removed",
    "drained",
    "resumed",
    "applied",
]


class Failure(Record):
    stage: str | None
    node: str | None
    message: str
    hint: str | None
    log: str | None = None

    @classmethod
    def of(cls, error: PreheatError) -> Self:
        return cls(stage=error.stage, node=error.node, message=error.message, hint=error.hint, log=error.log)

    def reworded(self, words: Callable[[str], str]) -> Self:
        return self.model_copy(
            update={"message": words(self.message), "hint": self.hint and words(self.hint)}
        )

    def __str__(self) -> str:
        return f"{self.node}: {self.message}" if self.node else self.message


class Item(Record):
    """Something on a node that `prune` can remove."""

    key: str
    node: str
    what: str
    bytes: int


class Outcome(Record):
    outcome: Ending
    exit_code: int = 0
    service: str | None = None
    cluster: str | None = None
    release: str | None = None
    """The release that serves now. So are `endpoint`, `model` and `image_digest`."""
    endpoint: str | None = None
    model: str | None = None
    image_digest: str | None = None
    stages: dict[str, float] = {}  # noqa: RUF012
    downtime_s: float | None = None
    downtime_exact: bool = True
    """False when the service may have been down for longer."""
    overlapped: bool = False
    """Whether the new release booted beside the old one."""
    replicas: int | None = None
    """How many copies of that release should serve."""
    replicas_before: int | None = None
    """Set when a deploy changed their number."""
    key_change: KeyChange | None = None
    error: Failure | None = None
    restore_error: Failure | None = None
    """Why the previous release could not be restored."""
    warmup: dict[str, Any] | None = None
    quality: dict[str, Any] | None = None
    benchmark: dict[str, Any] | None = None
    removed: tuple[Item, ...] = ()
    removable: tuple[Item, ...] = ()
    """What a prune would remove, if it was only asked for a preview."""
    warnings: tuple[str, ...] = ()
    run_url: str | None = None
    message: str | None = None
    """What happened, where the outcome alone does not say it."""
    image: str | None = None
    """Of the release that serves now. So are `nodes` and `model_title`."""
    model_title: str | None = None
    """The model's name for people. `model` is the one for requests."""
    nodes: tuple[str, ...] = ()
    changes: tuple[Difference, ...] = ()
    """From the release that was current when the run began, to the one that serves now."""
    tried: tuple[Difference, ...] = ()
    """From that release to the one that failed."""

    @classmethod
    def of_error(cls, error: PreheatError) -> Outcome:
        if isinstance(error, RunFailed):
            return error.outcome
        ending: Ending = "refused" if error.exit_code == 2 else "failed"
        return cls(outcome=ending, exit_code=error.exit_code, error=Failure.of(error))

    @property
    def headline(self) -> str:
        doer = self.service or (None if self.message and self.cluster else "preheat")
        subject = " on ".join(filter(None, [doer, self.cluster]))
        return f"{subject}: {self.message or self.outcome.replace('_', ' ')}"

    @property
    def sentence(self) -> str:
        said = self.headline
        if self.key_change:
            said += f", and its API key is {self.key_change}"
        if self.error:
            said += f": {self.error}"
        if self.restore_error:
            said += f". The previous release could not be restored: {self.restore_error}"
        return said


class RunFailed(PreheatError):
    """A flow did not do what was asked. `outcome` says what serves now."""

    def __init__(self, outcome: Outcome) -> None:
        assert outcome.error
        error = outcome.error
        super().__init__(error.message, node=error.node, hint=error.hint, stage=error.stage, log=error.log)
        self.outcome = outcome
        self.exit_code = outcome.exit_code

    def __reduce__(self) -> tuple[type[RunFailed], tuple[Outcome]]:
        return RunFailed, (self.outcome,)

    def __str__(self) -> str:
        return self.outcome.sentence
