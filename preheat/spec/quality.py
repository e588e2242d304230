"""The table of the quality gate, and the operator's own cases."""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from preheat.errors import InputError
from preheat.spec.gates import Length
from preheat.spec.reading import read_text, unfenced, validated
from preheat.spec.table import Table
from preheat.spec.values import Deadline, Line, Text

# Every release carries its cases, and Prefect accepts 512 KiB of parameters for a run.
_LARGEST_CASES = 200_000

Share = Annotated[float, Field(ge=0, le=1)]
Words = Annotated[Text, Field(min_length=1)]


class Floors(Table):
    """The least share of right answers, whatever the reference scored. No time limit cuts these short."""

    tasks: Share | None = None
    """For the generated tasks."""
    tools: Share | None = None
    """For tool calls."""
    recall: Share | None = None
    """For facts hidden in a long context."""
    ranking: Share | None = None
    """For an embedder's or reranker's choice of document."""
    cases: Share | None = None
    """For your own cases."""


class Quality(Table):
    """What a release's [answers](quality.md) are held to. Changing it relaunches nothing."""

    enabled: bool = True
    """Check the answers during each deploy."""
    time_limit: Deadline = 60.0
    """What does not fit in this time is left out. The first prompt and your own cases are always asked."""
    rounds: Annotated[int, Field(ge=1, le=3)] = 3
    """How many of the three rounds of prompts to ask."""
    sanity: bool = True
    """Fail garbled answers and leaked markers. Turn it off for dummy weights."""
    logprobs: bool = True
    """Ask for log-probabilities. With `false`, drift is taken from the text."""
    longest_prompt: Length = 32768
    """The most tokens in a long prompt. The model's context limits it too."""
    max_drift: Annotated[float, Field(gt=0, le=1)] = 0.02
    """The [drift](quality.md#drift) that is allowed beyond the noise. 1 allows any."""
    max_loss: Share = 0.1
    """The share of an ability's answers that may turn wrong, against the reference. 1 allows any loss."""
    cases: Line | None = None
    """A JSON Lines file of [your own cases](quality.md#your-own-cases), from the recipe's folder."""
    floors: Floors = Field(default_factory=Floors)

    @model_validator(mode="after")
    def _floors_can_apply(self) -> Self:
        if self.floors.cases and not self.cases:
            raise ValueError("floors.cases needs `cases`, the file that holds them")
        return self


def _listed(value: object) -> object:
    return value if isinstance(value, list | tuple) else [value]


def _pattern(text: str) -> str:
    try:
        re.compile(text)
    except re.error as error:
        raise ValueError(f"{text!r} is not a regular expression: {error}") from None
    return text


def _require_schema(schema: Any) -> None:
    import jsonschema  # It takes a tenth of a second, and every command reads recipes.

    try:
        jsonschema.Draft202012Validator.check_schema(schema)
    except jsonschema.SchemaError as error:
        raise ValueError(f"a tool's `parameters` are not a JSON schema: {error.message}") from None


class Case(Table):
    """One line of the operator's file."""

    name: Text | None = None
    prompt: Words | None = None
    messages: tuple[dict[str, Any], ...] = ()
    documents: tuple[Words, ...] = ()
    tools: tuple[dict[str, Any], ...] = ()
    expect: Annotated[tuple[Words, ...], BeforeValidator(_listed)] = ()
    regex: Annotated[Words, AfterValidator(_pattern)] | None = None
    tool: Words | None = None
    max_tokens: Length = 256

    @model_validator(mode="after")
    def _can_be_asked_and_checked(self) -> Self:
        if bool(self.prompt) == bool(self.messages):
            raise ValueError("a case needs either `prompt` or `messages`")
        if not (self.expect or self.regex or self.tool):
            raise ValueError("a case needs `expect`, `regex` or `tool`, which say what is right")
        if any("role" not in message for message in self.messages):
            raise ValueError("each of `messages` needs a `role`")
        if self.documents and (len(self.documents) < 2 or self.messages or self.tools):
            raise ValueError("`documents` takes two or more texts, which are ranked for a `prompt`")
        if not all(isinstance(tool.get("function"), dict) for tool in self.tools):
            raise ValueError('each of `tools` should be {"type": "function", "function": {...}}')
        for tool in self.tools:
            _require_schema(tool["function"].get("parameters", {}))
        if self.tool and self.tool not in (tool["function"].get("name") for tool in self.tools):
            raise ValueError(f"`tool` is {self.tool!r}, which is not among the case's `tools`")
        return self


def read_cases(path: Path) -> tuple[Case, ...]:
    lines = [
        (f"{path}: line {n}", line.strip()) for n, line in enumerate(unfenced(read_text(path)).split("\n"), 1)
    ]
    cases = tuple(_case(place, line) for place, line in lines if line and not line.startswith(("#", "//")))
    if not cases:
        raise InputError(f"{path}: the file has no cases in it")
    if sum(len(line.encode()) for _, line in lines) > _LARGEST_CASES:
        raise InputError(
            f"{path}: the cases are over {_LARGEST_CASES // 1000} kB",
            hint="Every release stores them, so keep the ones that matter most.",
        )
    return cases


def _case(place: str, line: str) -> Case:
    hint = 'Write one case a line, such as {"prompt": "What is 2 + 2?", "expect": "4"}.'
    try:
        table = json.loads(line)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{place} is not JSON: {getattr(error, 'msg', error)}", hint=hint) from None
    if not isinstance(table, dict):
        raise InputError(f"{place} is not a JSON object", hint=hint)
    # A table that is exported has a null in each column that a row does not use.
    return validated(Case, {key: value for key, value in table.items() if value is not None}, place)
