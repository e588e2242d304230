"""A log as lines, each with its logger's prefix told from what it says."""

from __future__ import annotations

import re
from dataclasses import dataclass

MOST_LINES = 3000
_LONGEST_LINE = 1000
_COLOUR = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")
# Nothing but a logger's prefix, or the carets under a line of a traceback.
_EMPTY = re.compile(r"(?:^|\.py:\d+\]|pid=\d+\)|\[rank\d+\]:)[\s^~]*$")
# Settings and prompts may hold any text, an API key included.
_QUOTED = re.compile(r"server_args=|non-default args:|Received request |Receive: obj=")
_PREFIX = re.compile(
    r"(?:\s*(?:\([^()]*pid=\d+[^()]*\)|\[rank\d+\]:"
    r"|(?P<level>DEBUG|INFO|WARNING|ERROR|CRITICAL)"
    r"(?::| [\d-]+ [\d:.,]+(?: \[[^]]*\]| \S+\.py:\d+\])?| \[[^]]*\])?(?=\s|$)"
    r"|\d+\.\d\d\.\d{3}\.\d{3} (?P<letter>[DIWE])(?=\s|$)"
    r"|(?P<stamp>\[\d{4}-\d\d-\d\d[ T][^]]*\])))*"
)
_LLAMA_CPP_LEVELS = {"D": "DEBUG", "I": "INFO", "W": "WARNING", "E": "ERROR"}
_EXCEPTION = re.compile(r"(?:\w+\.)*(?:[A-Z]\w*)?(?:Error|Exception)(?:: |:?$)")
_WARNING = re.compile(r"\bWARNING\b|\[W\d* |\bW\d{4} |[a-z]Warning: ")


@dataclass(frozen=True)
class Line:
    text: str
    said: str
    """What follows the prefix."""
    level: str | None
    """Empty on a line of SGLang's logger, which prints none. None where no logger wrote the line."""

    @classmethod
    def parse(cls, text: str) -> Line:
        text = _COLOUR.sub("", text[:_LONGEST_LINE])
        prefix = _PREFIX.match(text)
        assert prefix
        named = prefix["level"] or _LLAMA_CPP_LEVELS.get(prefix["letter"])
        # NCCL stamps its warnings as SGLang does its lines.
        level = named or ("" if prefix["stamp"] and "NCCL WARN" not in text else None)
        return cls(text, "" if _QUOTED.search(text) else text[prefix.end() :].strip(), level)

    @property
    def is_logged(self) -> bool:
        return self.level is not None

    @property
    def is_exception(self) -> bool:
        return bool(_EXCEPTION.match(self.said))

    @property
    def is_remark(self) -> bool:
        """It is marked as less than an error."""
        if self.level in ("DEBUG", "INFO", "WARNING"):
            return True
        return not self.is_exception and is_warning(self.text)

    @property
    def may_be_remark(self) -> bool:
        """From SGLang's logger, only an exception is sure to be more than a warning."""
        return self.is_remark or (self.level == "" and not self.is_exception and "exception" not in self.said)


def log_lines(log: str) -> list[str]:
    """A progress bar rewrites its line, and only the last state is kept."""
    rows = log.replace("\r\n", "\n").split("\n")[-MOST_LINES:]
    shown = (_COLOUR.sub("", row.rstrip().rpartition("\r")[2][:_LONGEST_LINE]) for row in rows)
    return [line for line in shown if not _EMPTY.search(line) and not _QUOTED.search(line)]


def is_warning(line: str) -> bool:
    return bool(_WARNING.search(line[:_LONGEST_LINE]))
