"""`--try FLAG=A,B,C`, read into a flag and its values."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from preheat.errors import InputError

_CLOSERS = {"{": "}", "[": "]"}
# A quote opens a string only where a value starts, so that an apostrophe is just a character.
_PIECE = re.compile(r"""(?s)(?<![^\s,:\[{])(?:"(?:\\.|[^"\\])*+"|'[^']*+')|.""")
_QUOTED = re.compile(r"""(?s)"[^"]*"|'[^']*'""")
_COMMAS = 'Put quotes around a value that holds a comma, as in --try \'tensor-split="1,1","3,1"\'.'


def parsed_tries(tries: Sequence[str]) -> dict[str, tuple[str, ...]]:
    """Commas inside JSON or quotes divide nothing. `""` stands for leaving the flag out."""
    space: dict[str, tuple[str, ...]] = {}
    for text in tries:
        flag, equals, listed = (part.strip() for part in text.partition("="))
        if not (flag and equals and listed):
            raise InputError(f"--try takes FLAG=A,B,C, not {text!r}")
        if flag in space:
            raise InputError(f"--try names {flag} twice", hint=f"List all its values at once: {flag}=A,B,C.")
        space[flag] = tuple(_bare(flag, value.strip()) for value in _divided(flag, listed))
    return space


def _divided(flag: str, listed: str) -> Iterator[str]:
    start = 0
    awaited: list[str] = []
    for match in _PIECE.finditer(listed):
        piece = match[0]
        if piece in _CLOSERS:
            awaited.append(_CLOSERS[piece])
        elif awaited and piece == awaited[-1]:
            awaited.pop()
        elif piece == "," and not awaited:
            yield listed[start : match.start()]
            start = match.end()
    if awaited:
        raise InputError(f"--try {flag}: {listed[start:][:80]} lacks its closing {awaited[-1]}", hint=_COMMAS)
    yield listed[start:]


def _bare(flag: str, value: str) -> str:
    if not value:
        raise InputError(f"--try {flag}: a value is empty", hint='Write "" to try it without the flag.')
    if _QUOTED.fullmatch(value):
        return value[1:-1]
    if value[0] in "\"'":
        raise InputError(f"--try {flag}: the quotes of {value[:80]} do not enclose it", hint=_COMMAS)
    return value
