"""Runs a config in QuickJS, which can reach no file, network or process."""

from __future__ import annotations

import json
import re
import time
from typing import Any

import quickjs  # type: ignore[import-untyped]

from preheat.errors import InputError

_SECONDS = 5.0
_MEGABYTES = 64
_LARGEST_RESULT = 8_000_000
_IMPORT = re.compile(r"""^[ \t]*import\s*(?:([\w$*,{}\s]{1,2000}?)\s*from\s*)?["']([^"'\n]+)["'];?""", re.M)
_EXPORT = re.compile(r"(^|;|\*/)([ \t]*)export\s+(?=(const|let|var|function|class)\s)", re.M)
_EXPORT_LIST = re.compile(r"^[ \t]*export\s*\{([^}]*)\}", re.M)
# A function cannot cross into Python, so it stays behind and its number crosses.
_BRIDGE = """
globalThis.__functions = [];
globalThis.console = {log() {}, info() {}, warn() {}, error() {}};
globalThis.__encode = (root) => JSON.stringify(root ?? null, function (key, value) {
  if (value instanceof Set) return [...value];
  if (typeof value !== "function") return value;
  return {__function: __functions.push(value.bind(this)) - 1, source: String(value).slice(0, 200)};
});
"""
_ROOT = '__encode(typeof config !== "undefined" ? config : globalThis.__exported)'


class Script:
    def __init__(self, text: str) -> None:
        self._context = quickjs.Context()
        self._context.set_memory_limit(_MEGABYTES << 20)
        self._seconds_left = _SECONDS
        self._imports = {
            name: match[2]
            for match in _IMPORT.finditer(text)
            for name in re.findall(r"[\w$]+", match[1] or "")
        }
        self._run(_BRIDGE)
        self._run(_as_script(_without_page(text)) + "\n;undefined")
        self.config = self._decoded(_ROOT)

    def call(self, function: int, arguments: tuple[object, ...]) -> Any:
        return self._decoded(f"__encode(__functions[{function}](...{json.dumps(arguments)}))")

    def _decoded(self, code: str) -> Any:
        text = self._run(code)
        if not isinstance(text, str) or len(text) > _LARGEST_RESULT:
            raise InputError("the config is too large, or is not plain data")
        try:
            return json.loads(text)
        except (ValueError, RecursionError):
            raise InputError("the config is nested too deeply, or is not plain data") from None

    def _run(self, code: str) -> object:
        started = time.process_time()
        self._context.set_time_limit(max(self._seconds_left, 0.001))
        try:
            return self._context.eval(code)
        except (quickjs.JSException, ValueError) as error:
            raise self._explained(str(error)) from None
        finally:
            self._seconds_left -= time.process_time() - started

    def _explained(self, error: str) -> InputError:
        problem = error.partition("\n")[0][:300]
        if "interrupted" in problem:
            return InputError(f"the script did not finish within its time limit of {_SECONDS:g} s")
        # With no memory left for an error, QuickJS throws null.
        if "out of memory" in problem or problem == "null" or "Failed obtaining" in problem:
            return InputError(f"the script went over its memory limit of {_MEGABYTES} MB")
        undefined = re.search(r"([\w$]+)'? is not defined", problem)
        if undefined and undefined[1] in self._imports:
            return InputError(
                f"the script imports {undefined[1]} from {self._imports[undefined[1]]}, and may read no file",
                hint="Paste that definition above the config.",
            )
        line = re.search(r"<input>:(\d+)", error)
        return InputError(
            f"the script fails{f' at line {line[1]}' if line else ''}: {problem}",
            hint="A cookbook config is JavaScript with `export const config = {...}` and no JSX tags.",
        )


def _without_page(text: str) -> str:
    """A copy from a web page has a header, lines of one `|`, or a code fence. Line numbers are kept."""
    lines = text.split("\n")
    code = re.compile(r"\s*(//|/\*|['\"]use |\(|(export|import|const|let|var|function|class)\b)")
    first = next((number for number, line in enumerate(lines) if code.match(line)), 0)
    kept = [
        "" if number < first or re.fullmatch(r"\s*(\||```\w*)\s*", line) else line
        for number, line in enumerate(lines)
    ]
    return "\n".join(kept)


def _as_script(module: str) -> str:
    def exported(match: re.Match[str]) -> str:
        renamed = re.search(r"([\w$]+)\s+as\s+(config|default)\b", match[1])
        return (f";globalThis.__exported = {renamed[1]}" if renamed else "") + "\n" * match[0].count("\n")

    text = _IMPORT.sub(lambda match: "\n" * match[0].count("\n"), module)
    text = re.sub(r"(?m)(^|;)[ \t]*export[ \t]+default\b", r"\1;globalThis.__exported =", text)
    return _EXPORT_LIST.sub(exported, _EXPORT.sub(r"\1\2", text))
