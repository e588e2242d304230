"""The `{key}` placeholders of commands, and the `{config.key}` ones of `env`."""

from __future__ import annotations

import re
import shlex
from collections.abc import Mapping

from preheat.errors import InputError
from preheat.spec.importers.sparkrun.document import Document, as_text

_KEY = r"\{([A-Za-z_][\w.-]*)\}"
_AFTER_FLAG = re.compile(r"(?:^|\s)--?[\w.-]+[ =]\Z")
_IN_ENV = re.compile(r"(?<![${])(\{?)\{((?:config|launch)\.\w+)\}(\}?)")
_PER_RANK = {"{launch.node_rank}": "node_rank", "{launch.node_host}": "fabric_ip"}
_LONGEST = 200_000
_DEEPEST = 10


class Template:
    """Fills placeholders, and remembers which keys were used."""

    def __init__(self, values: Document) -> None:
        self.values = {key: value for key, value in values.items() if value is not None}
        self.used: set[str] = set()
        self._written = 0

    def filled(self, text: str, *, escapes: bool = True, _within: tuple[str, ...] = ()) -> str:
        """JSON can end in `}}` but never holds `{{`, so only `{{` shows that a text doubles its braces."""
        doubled = r"|\{\{|\}\}" if escapes and "{{" in text else ""

        def replacement(match: re.Match[str]) -> str:
            if match[1] is None:
                return match[0][0]
            if match[1] not in self.values:
                return match[0]
            value = self.value(match[1], _within)
            bare = _AFTER_FLAG.search(text[max(0, match.start() - 100) : match.start()])
            return shlex.quote(value) if bare and re.match(r'[{\[]\s*"', value) else value

        return re.sub(_KEY + doubled, replacement, text)

    def value(self, key: str, _within: tuple[str, ...] = ()) -> str:
        if key in _within or len(_within) > _DEEPEST:
            raise InputError(f"defaults: {key} is defined through itself")
        self.used.add(key)
        value = self.filled(as_text(self.values[key]), _within=(*_within, key))
        self._written += len(value) + 1
        if self._written > _LONGEST:
            raise InputError(f"defaults: filling in {key} makes the command too long")
        return value

    def env_value(self, text: str, launch: Mapping[str, str]) -> str | dict[str, str] | None:
        """None where it names something that is known only at launch."""
        if text in _PER_RANK:
            return {"from": _PER_RANK[text]}
        unknown: list[str] = []

        def replacement(match: re.Match[str]) -> str:
            space, _, key = match[2].partition(".")
            if match[1]:
                return f"{{{match[2]}}}"
            if space == "config" and key not in self.values:
                raise InputError(f"env: {match[0]} names no key of defaults")
            if space == "launch" and key not in launch:
                unknown.append(key)
            return (self.value(key) if space == "config" else launch.get(key, "")) + match[3]

        value = _IN_ENV.sub(replacement, text)
        return None if unknown else value


def unfilled(word: str) -> str | None:
    match = re.fullmatch(rf"(?:--?[\w.-]+=)?{_KEY}", word)
    return match[1] if match else None
