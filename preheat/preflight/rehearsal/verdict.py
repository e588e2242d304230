"""From what the engine said in a rehearsal to a refusal, a warning or nothing. Pure."""

from __future__ import annotations

import re

from pydantic import Field

from preheat.engines.rehearsal import DryRun
from preheat.engines.rehearsal.probe import MARK
from preheat.preflight.checks.problem import Problem
from preheat.record import Record
from preheat.spec.suggest import nearest

# The rest come from an engine's own converters, which may ask what device there is.
_ON_ANY_DEVICE = re.compile(
    r"unrecognized arguments: |ambiguous option: |the following arguments are required"
    r"|argument \S+: (expected |invalid (int|float) value|not allowed with|ignored explicit argument"
    r"|invalid choice: (?!'?(cuda|rocm|hip)\b)|(?s:.*)Unexpected keyword argument)"
)
_LONGEST = 400


class Found(Record):
    """What the probe prints."""

    wrapper: bool = False
    usage: str | None = None
    """The parser's own error."""
    known_flags: tuple[str, ...] = ()
    parsed: bool = False
    flags: str | None = None
    """The objection of the checks that follow the parser."""
    model: str | None = None
    plugins: dict[str, bool] = Field(default_factory=dict)
    """Whether each has added all the flags that it would with a GPU."""
    trouble: str | None = None

    @classmethod
    def read(cls, output: str) -> Found | None:
        try:
            return cls.model_validate_json(output.rpartition(MARK)[2].partition("\n")[0])
        except ValueError:
            return None

    @classmethod
    def in_dry_run(cls, output: str, how: DryRun) -> Found | None:
        objection = re.search(how.objection, output, re.MULTILINE)
        return cls(flags=objection[0]) if objection else None


def engine_problem(node: str, engine: str, found: Found, doubt: str | None = None) -> Problem | None:
    """`doubt` says why the engine may not be as it will be at launch."""
    if found.usage or found.flags:
        said = found.usage or found.flags or ""
        message, hint = f"{engine} rejects the flags: {_short(said)}", _flag_hint(said, found)
        if found.usage and not _ON_ANY_DEVICE.match(said):
            doubt = doubt or "the answer may depend on the GPU"
        # A plugin may register a name only where it sees a GPU.
        names = not re.match("unrecognized arguments", said)
        suspects = [name for name, whole in found.plugins.items() if names or not whole]
    elif found.model:
        message = f"{engine} does not know the model's architecture: {_short(found.model)}"
        hint = f"Use an image whose {engine} supports this model."
        suspects = list(found.plugins)
    elif found.trouble and not found.parsed:
        return unsettled(node, f"{engine} did not get as far as its flags: {_short(found.trouble)}")
    else:
        return None
    if suspects and not doubt:
        doubt = f"the plugin {suspects[0]} may add to it where there is a GPU"
    return unsettled(node, f"{message}; but {doubt}") if doubt else Problem(node, message, hint)


def unsettled(node: str, why: str) -> Problem:
    return Problem(node, f"the rehearsal settled nothing, so the deploy goes on: {why}", warning=True)


def _flag_hint(said: str, found: Found) -> str:
    unknown = re.match(r"unrecognized arguments: (?:\S+ )*?(--[\w-]+)", said)
    meant = unknown and nearest(unknown[1], found.known_flags)
    return f"{f'Did you mean {meant}? ' if meant else ''}Correct args in the recipe, or use another image."


def _short(text: str) -> str:
    line = " ".join(text.split()).rstrip(".")
    return line if len(line) <= _LONGEST else f"{line[:_LONGEST]}…"
