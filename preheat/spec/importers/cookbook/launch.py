"""The flags and environment of one server, and the edits that knobs make to them."""

from __future__ import annotations

import shlex
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

from preheat.errors import InputError
from preheat.spec.flags import Flags, flag_name
from preheat.spec.importers.cookbook.entry import Entry


def shell_words(fragment: str) -> list[str]:
    try:
        return [] if fragment.lstrip().startswith("#") else shlex.split(fragment.replace("\\\n", " "))
    except ValueError as error:
        raise InputError(f"{fragment[:80]} cannot be split into words: {str(error).lower()}") from None


def flags_in(fragments: Iterable[str]) -> Flags:
    return Flags.parse(word for fragment in fragments for word in shell_words(fragment))


def env_in(assignments: Iterable[str]) -> dict[str, str]:
    env: dict[str, str] = {}
    for assignment in assignments:
        name = None
        for word in shell_words(assignment.removeprefix("export ")):
            if "=" in word:
                name, _, env[name] = word.partition("=")
            elif name:
                env[name] += f" {word}"
            else:
                raise InputError(f"the env entry {assignment[:80]} should be NAME=VALUE")
    return env


@dataclass(frozen=True)
class Invocation:
    flags: Flags = field(default_factory=Flags)
    env: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, holder: Entry, *arguments: object) -> Invocation:
        flags, env = (holder[key].given(*arguments).texts for key in ("flags", "env"))
        return cls(flags_in(flags), env_in(env))

    def same_as(self, other: Invocation) -> bool:
        ours, theirs = ({(flag.name, flag.values) for flag in each.flags} for each in (self, other))
        return ours == theirs and self.env == other.env

    def size(self, name: str) -> int:
        value = self.flags.value(name) or ""
        return max(int(value), 1) if value.isdecimal() and len(value) < 9 else 1

    @property
    def attention_dp(self) -> int:
        older = self.flags.has("enable-dp-attention")
        return self.size("data-parallel-size" if older else "attn-dp-size")

    def without(self, *spellings: str) -> Invocation:
        """In every spelling. One that ends in `-` or `*` stands for all that start so."""
        starts = tuple(each.strip("*").lstrip("-") for each in spellings if each.endswith(("-", "*")))
        names = {flag_name(each) for each in spellings}
        kept = (flag for flag in self.flags if flag.name not in names and not flag.name.startswith(starts))
        return replace(self, flags=Flags(tuple(kept)))

    def without_env(self, *names: str) -> Invocation:
        return replace(self, env={name: value for name, value in self.env.items() if name not in names})

    def with_flags(self, *fragments: str) -> Invocation:
        return self.plus(Invocation(flags_in(fragments)))

    def with_size(self, spelling: str, size: str) -> Invocation:
        """Keeps the spelling that is already in use."""
        written = next((flag.spelling for flag in self.flags.named(flag_name(spelling))), spelling)
        return self.with_flags(f"{written} {size}")

    def plus(self, other: Invocation) -> Invocation:
        return Invocation(self.flags.overridden(other.flags), {**self.env, **other.env})
