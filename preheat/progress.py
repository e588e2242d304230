"""How a stage says what it is doing, without knowing who listens."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Protocol


@dataclass(frozen=True)
class Progress:
    """The present state of one piece of work. Transfers also give bytes."""

    text: str
    done_bytes: int | None = None
    total_bytes: int | None = None
    warning: bool = False

    def __str__(self) -> str:
        if not self.total_bytes:
            return self.text
        return f"{self.text}: {human_bytes(self.done_bytes or 0)} of {human_bytes(self.total_bytes)}"


Report = Callable[[Progress], None]


class Listener(Protocol):
    """Hears a whole run. Its methods are called from many threads."""

    def run_began(self, url: str) -> None: ...

    def stage_began(self, stage: str, node: str | None) -> None: ...

    def stage_progressed(self, stage: str, node: str | None, progress: Progress) -> None: ...

    def stage_ended(self, stage: str, node: str | None, seconds: float, ok: bool) -> None: ...

    def run_ended(self, outcome: object) -> None: ...


# These can last, and say why.
_TOLD_IN_FULL = ("preload", "stop", "health")


@dataclass(frozen=True)
class Folded:
    """Tells of the stages whose names begin with `prefix` as one, so that many trials stay readable."""

    whole: Listener
    prefix: str

    def run_began(self, url: str) -> None:
        pass

    def stage_began(self, stage: str, node: str | None) -> None:
        if (own := stage.removeprefix(self.prefix)) not in _TOLD_IN_FULL:
            self.whole.stage_progressed(self.prefix.strip(), None, Progress(own))

    def stage_progressed(self, stage: str, node: str | None, progress: Progress) -> None:
        own = stage.removeprefix(self.prefix)
        # A failed attempt is told with the trial's result.
        if own != "boot" if progress.warning else own in _TOLD_IN_FULL:
            self.whole.stage_progressed(self.prefix.strip(), None, progress)

    def stage_ended(self, stage: str, node: str | None, seconds: float, ok: bool) -> None:
        pass

    def run_ended(self, outcome: object) -> None:
        pass


listener: ContextVar[Listener | None] = ContextVar("listener", default=None)


def unreported(_: Progress) -> None:
    """The Report for callers who do not listen."""


def human_bytes(count: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if abs(count) < 999.5:
            return f"{count:.0f} {unit}" if unit == "B" else f"{count:.1f} {unit}"
        count /= 1000
    return f"{count:.2f} TB"


def human_seconds(seconds: float) -> str:
    if seconds < 60:
        return f"{seconds:.1f} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if rest else f"{minutes} min"


def requests_in_words(count: int) -> str:
    return f"{count} request{'s' * (count != 1)}"


def gpus_in_words(gpus: Sequence[int], memory_gb: float | None = None) -> str:
    part = f"{memory_gb:g} GB of {'each of ' * (len(gpus) > 1)}" if memory_gb else ""
    return f"{part}GPU{'s' * (len(gpus) > 1)} {','.join(map(str, gpus))}"
