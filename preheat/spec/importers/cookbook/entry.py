"""A part of a config. Almost any key may be absent, or be a function of what is selected."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from preheat.errors import InputError
from preheat.spec.importers.cookbook.script import Script

Facts = Mapping[str, Any]


@dataclass(frozen=True)
class Entry:
    value: Any
    path: str
    script: Script

    def __bool__(self) -> bool:
        return self.value not in (None, False, "")

    def __getitem__(self, key: str) -> Entry:
        value = self.value.get(key) if isinstance(self.value, dict) else None
        return Entry(value, f"{self.path}.{key}".lstrip("."), self.script)

    @property
    def is_function(self) -> bool:
        return isinstance(self.value, dict) and isinstance(self.value.get("__function"), int)

    def given(self, *arguments: object) -> Entry:
        """A function's result, or any other value as it is."""
        if not self.is_function:
            return self
        return Entry(self.script.call(self.value["__function"], arguments), self.path, self.script)

    @property
    def entries(self) -> list[Entry]:
        if not self:
            return []
        if not isinstance(self.value, list):
            raise self._wrong("a list")
        return [Entry(each, f"{self.path}[{at}]", self.script) for at, each in enumerate(self.value)]

    @property
    def table(self) -> dict[str, Any]:
        if self and (self.is_function or not isinstance(self.value, dict)):
            raise self._wrong("an object")
        return self.value or {}

    @property
    def text(self) -> str:
        if isinstance(self.value, dict | list):
            raise self._wrong("text")
        return str(self.value) if self.value is not None else ""

    @property
    def texts(self) -> list[str]:
        return [each.text for each in self.entries if each]

    @property
    def id(self) -> object:
        """An option is a bare value, or an object with an `id` or a `value`."""
        return self.value.get("id", self.value.get("value")) if isinstance(self.value, dict) else self.value

    def option(self, wanted: object) -> Entry:
        """The item of this list that has the id. It is empty if there is none."""
        return next((each for each in self.entries if each.id == wanted), Entry(None, self.path, self.script))

    def matches(self, facts: Facts) -> bool:
        """A constraint holds when each of its keys lists that fact's value. An empty one never does."""
        if self.is_function:
            return bool(self.given(facts))
        allowed = self.value if isinstance(self.value, dict) else {}
        return bool(allowed) and all(
            facts.get(key) in (values if isinstance(values, list) else [values])
            for key, values in allowed.items()
        )

    def allows(self, facts: Facts) -> bool:
        return not self.value or self.matches(facts)

    def _wrong(self, kind: str) -> InputError:
        return InputError(f"{self.path} should be {kind}, not {str(self.value)[:60]}")
