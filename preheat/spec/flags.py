"""An engine's argument list, read as flags with their values, whatever their spelling."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

_FLAG = re.compile(r"(--?[A-Za-z][^\s=]*)(?:=(.*))?", re.DOTALL)
_SPELLINGS = {
    "tensor-parallel-size": ("-tp", "--tp", "--tp-size"),
    "pipeline-parallel-size": ("-pp", "--pp", "--pp-size"),
    "data-parallel-size": ("-dp", "--dp", "--dp-size"),
    "data-parallel-size-local": ("-dpl",),
    "expert-parallel-size": ("--ep", "--ep-size"),
    "enable-expert-parallel": ("-ep",),
    "prefill-context-parallel-size": ("-pcp",),
    "decode-context-parallel-size": ("-dcp",),
    "attn-dp-size": ("--attention-data-parallel-size",),
    "attn-cp-size": ("--attention-context-parallel-size",),
    "moe-dp-size": ("--moe-data-parallel-size",),
    "api-server-count": ("-asc",),
    "nnodes": ("-n",),
    "node-rank": ("-r",),
    "dist-init-addr": ("--nccl-init-addr",),
    "model": ("--model-path",),
    "quantization": ("-q",),
    "speculative-config": ("-sc",),
    "speculative-algorithm": ("--speculative-algo",),
    "speculative-draft-model-path": ("--speculative-draft-model",),
    "compilation-config": ("-cc",),
}
_NAMES = {spelling: name for name, spellings in _SPELLINGS.items() for spelling in spellings}
# Both engines' parsers take any unambiguous start of a long flag.
_ABBREVIATED = {"tensor-": "tensor-parallel-size", "pipeline-": "pipeline-parallel-size"}


def flag_name(spelling: str) -> str:
    """One name for every spelling: `-tp` and `--tensor_parallel_size` give `tensor-parallel-size`."""
    head, dot, field = spelling.partition(".")
    head = head.replace("_", "-")
    name = _NAMES.get(head, head.lstrip("-"))
    for start, whole in _ABBREVIATED.items():
        if name.startswith(start) and whole.startswith(name):
            name = whole
    return name + dot + field


@dataclass(frozen=True)
class Flag:
    """A flag and the words after it. Words before the first flag have the empty spelling."""

    spelling: str
    values: tuple[str, ...] = ()
    joined: bool = False
    """Written as `--flag=value`."""

    @property
    def name(self) -> str:
        return flag_name(self.spelling)

    @property
    def words(self) -> tuple[str, ...]:
        if not self.spelling:
            return self.values
        # A lone value that starts like a flag would be read as one.
        if self.values and (self.joined or _FLAG.fullmatch(self.values[0])):
            return (f"{self.spelling}={self.values[0]}", *self.values[1:])
        return (self.spelling, *self.values)


@dataclass(frozen=True)
class Flags:
    items: tuple[Flag, ...] = ()

    @classmethod
    def parse(cls, words: Iterable[str]) -> Flags:
        found: list[tuple[str, list[str], bool]] = [("", [], False)]
        for word in words:
            if match := _FLAG.fullmatch(word):
                found.append((match[1], [] if match[2] is None else [match[2]], match[2] is not None))
            else:
                found[-1][1].append(word)
        return cls(tuple(Flag(name, tuple(rest), joined) for name, rest, joined in found if name or rest))

    def __iter__(self) -> Iterator[Flag]:
        return iter(self.items)

    @property
    def words(self) -> tuple[str, ...]:
        return tuple(word for flag in self for word in flag.words)

    def named(self, *names: str) -> tuple[Flag, ...]:
        return tuple(flag for flag in self if flag.name in names)

    def has(self, *names: str) -> bool:
        return bool(self.named(*names))

    def value(self, *names: str) -> str | None:
        """The first value of the last copy, which is the copy that the engines obey."""
        copies = self.named(*names)
        return copies[-1].values[0] if copies and copies[-1].values else None

    def without(self, *names: str) -> Flags:
        return Flags(tuple(flag for flag in self if flag.name not in names))

    def overridden(self, others: Iterable[Flag]) -> Flags:
        """Each of the others takes the place of every copy of itself, `--no-` forms included."""
        added = tuple(others)
        names = {flag.name.removeprefix("no-") for flag in added if flag.spelling}
        return Flags((*(flag for flag in self if flag.name.removeprefix("no-") not in names), *added))

    def with_default(self, spelling: str, *values: str) -> Flags:
        return self if self.has(flag_name(spelling)) else Flags((*self.items, Flag(spelling, values)))


def checked_args(words: tuple[str, ...]) -> tuple[str, ...]:
    """The same words, less the shell's quotes around JSON. Raises ValueError for JSON that is not valid."""
    return Flags(
        tuple(
            Flag(flag.spelling, tuple(_checked_value(flag, value) for value in flag.values), flag.joined)
            for flag in Flags.parse(words)
        )
    ).words


def _checked_value(flag: Flag, value: str) -> str:
    bare = value.strip()
    quoted = len(bare) > 2 and bare[0] == bare[-1] == "'"
    text = bare[1:-1] if quoted else value
    # A Jinja template starts with a brace too.
    if flag.name.endswith("template") or not _looks_like_json(text.strip()):
        return value
    try:
        json.loads(text)
    except (ValueError, RecursionError) as error:
        advice = "; write single braces, as nothing is substituted here" if "{{" in text else ""
        raise ValueError(f"the value of {flag.spelling or 'a word'} is not JSON ({error}){advice}") from None
    return text


def _looks_like_json(text: str) -> bool:
    return bool(re.match(r"""'?(\{(?![%#])|\[\s*["'{]|\[[\d\s,.]*\]?$)""", text))
