"""What one rank's log says about its own failure."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass

from preheat.diagnosis.signatures import Kind, Signature, signatures

_MOST_LINES = 3000
_LONGEST_LINE = 1000
_ERRORS_WITHIN = 600
_LINES_FROM_THE_END: dict[Kind, int] = {"waiting": 8, "last": 2}
_COLOUR = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")
# Nothing but a logger's prefix, or the carets under a line of a traceback.
_EMPTY = re.compile(r"(?:^|\.py:\d+\])[\s^~]*$")
_EXCEPTION = re.compile(r"(?:^|[\s\]])((?:\w+\.)*(?:[A-Z]\w*)?(?:Error|Exception)(?:: .+|$))")
_WARNING = re.compile(r"\bWARNING\b|\[W\d* |\bW\d{4} |[a-z]Warning: ")
# Settings and prompts may hold any text, an API key included.
_QUOTED = re.compile(r"server_args=|non-default args:|Received request |Receive: obj=")
_SERVING = re.compile(r"Application startup complete|Starting vLLM (API )?server|fired up and ready to roll")


@dataclass(frozen=True)
class Finding:
    place: int
    text: str
    signature: Signature | None = None
    """None for an error that the table does not know."""


def log_lines(log: str) -> list[str]:
    """A progress bar rewrites its line, and only the last state is kept."""
    rows = log.replace("\r\n", "\n").split("\n")[-_MOST_LINES:]
    shown = (_COLOUR.sub("", row.rstrip().rpartition("\r")[2][:_LONGEST_LINE]) for row in rows)
    return [line for line in shown if not _EMPTY.search(line) and not _QUOTED.search(line)]


def signs_in(line: str) -> list[Signature]:
    line = line[:_LONGEST_LINE]
    return [] if _QUOTED.search(line) else [each for each in signatures() if each.pattern.search(line)]


def is_warning(line: str) -> bool:
    return bool(_WARNING.search(line[:_LONGEST_LINE]))


class Findings:
    """The best finding of each kind."""

    def __init__(self, lines: Sequence[str]) -> None:
        self._lines = lines
        self._serving_from = max((n for n, line in enumerate(lines) if _SERVING.search(line)), default=0)
        self._signs = [Finding(n, line, sign) for n, line in enumerate(lines) for sign in signs_in(line)]

    def first(self, kind: Kind) -> Finding | None:
        found = [finding for finding in self._signs if self._kind(finding) == kind]
        return min(found, key=lambda finding: signatures().index(finding.signature), default=None)

    def unknown_error(self) -> Finding | None:
        """The first one: engines go on to raise others that only say that something failed."""
        echoes = [finding.place for finding in self._signs if self._kind(finding) == "echo"]
        start = max(self._serving_from, len(self._lines) - _ERRORS_WITHIN)
        errors = [
            Finding(place, match[1].strip())
            for place in range(start, min(echoes, default=len(self._lines)))
            if (match := _EXCEPTION.search(self._lines[place]))
            and not signs_in(match[1])
            and not is_warning(self._lines[place])
        ]
        unhandled = [error for error in errors if not self._was_handled(error)]
        return next(iter(unhandled or errors), None)

    def _was_handled(self, error: Finding) -> bool:
        following = self._lines[error.place + 1 : error.place + 4]
        return any("During handling of the above exception" in line for line in following)

    def _kind(self, finding: Finding) -> Kind | None:
        """None for a sign that the rank outlived."""
        assert finding.signature
        kind = finding.signature.kind
        if kind == "cause" and is_warning(finding.text):
            kind = "last"
        recent = len(self._lines) - finding.place <= _LINES_FROM_THE_END.get(kind, _MOST_LINES)
        return kind if recent and finding.place >= self._serving_from else None
