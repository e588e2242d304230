"""The ways in which a source can fail to give a blob."""

from __future__ import annotations


class Trouble(Exception):
    """Trying again may cure it."""

    def __init__(self, message: str, wait: float = 0.0, status: int | None = None) -> None:
        super().__init__(message)
        self.wait = wait
        self.status = status


class Unreachable(Trouble):
    """Nothing answered."""


class Throttled(Trouble):
    """The server asks every stream to wait."""


class NotYet(Trouble):
    """A peer is alive, and still waits for these bytes itself."""


class Lacking(Trouble):
    """The source does not have it, or will not give it."""


TROUBLES = {kind.__name__: kind for kind in (Trouble, Unreachable, Throttled, NotYet, Lacking)}
