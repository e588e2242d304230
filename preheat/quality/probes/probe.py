"""One question, and how its answer is checked."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from preheat.bench.endpoint import is_too_long
from preheat.quality.records import Ability, Group, Reply

_CHARACTERS_A_TOKEN = 3.5


@dataclass(frozen=True)
class Probe:
    prompt: str
    max_tokens: int = 0
    chat: bool = True
    """False for text to go on with, which meets no chat template."""
    group: Group | None = None
    ability: Ability | None = None
    panel: str | None = None
    check: Callable[[str], bool] | None = None
    """Is given the answer without its reasoning, or the document that was ranked first."""
    messages: Sequence[Mapping[str, Any]] = ()
    """Sent in place of the prompt."""
    documents: Sequence[str] = ()
    tools: Sequence[Mapping[str, Any]] = ()
    tool: str | None = None
    """The one that should be called."""
    expected: str = ""
    """What `check` looks for, where that can change while the question stays."""
    title: str | None = None
    """What a report shows in place of the prompt."""

    @cached_property
    def id(self) -> str:
        asked = (self.prompt, self.max_tokens, self.chat, self.messages, self.documents, self.tools)
        return hashlib.sha256(json.dumps([*asked, self.tool, self.expected]).encode()).hexdigest()[:12]

    @property
    def shown(self) -> str:
        return self.title or self.prompt

    @property
    def tokens(self) -> int:
        """A guess at all that the engine reads and writes for it."""
        read = json.dumps([self.messages or self.prompt, self.documents, self.tools], ensure_ascii=False)
        return round(len(read) / _CHARACTERS_A_TOKEN) + self.max_tokens

    def reply(self, text: str, right: bool | None, flaw: str | None = None, **measured: Any) -> Reply:
        kinds = {"group": self.group, "ability": self.ability, "panel": self.panel}
        return Reply(prompt=self.shown, text=text, right=right, flaw=flaw, **kinds, **measured)

    def failure(self, error: str) -> Reply:
        if is_too_long(error) and self.ability != "cases":
            # It counts only against a reference that could answer.
            return self.reply(error, None, failed=True).model_copy(update={"panel": None})
        # llama.cpp answers 500 when a weak model writes a call that it cannot parse, which is only wrong.
        flaw = None if self.tools else "is an error"
        return self.reply(error, False if self.ability else None, flaw, failed=True)
