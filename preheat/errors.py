"""Every error that preheat raises on purpose."""

from __future__ import annotations

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any


class PreheatError(Exception):
    """Something failed. It says what, on which node, and what to do next."""

    exit_code = 1

    def __init__(
        self,
        message: str,
        *,
        node: str | None = None,
        hint: str | None = None,
        stage: str | None = None,
        log: str | None = None,
    ) -> None:
        super().__init__(message)
        self.message = message
        self.node = node
        self.hint = hint
        self.stage = stage
        self.log = log

    def __str__(self) -> str:
        return f"{self.node}: {self.message}" if self.node else self.message


class Refused(PreheatError):
    """The request was turned down before anything was changed."""

    exit_code = 2


class InputError(Refused):
    """A file or an argument is wrong."""


class NodeUnreachable(PreheatError):
    """No connection to a node could be made, or it was lost and did not come back."""


class LeaseLost(PreheatError):
    """Another controller took a node that this run held."""


class Interrupted(PreheatError):
    """The run was asked to stop."""


class GateFailed(PreheatError):
    """A launched service did not prove that it works."""

    blameless = False
    """The fault was a node's, such as a reboot, and says nothing of the release."""
    drifted = False
    """The release's only fault was to answer differently from its reference."""
    results: Mapping[str, Any] = MappingProxyType({})
    """What the gate found, for the run's outcome."""


class TransientFault(GateFailed):
    """A gate failed in a way that a relaunch can cure."""
